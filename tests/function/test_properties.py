"""What holds for any name, any text and any mix of fields."""

import json
import re
from copy import deepcopy

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from launcher.experiment import read_params
from tests.function.runs import HEADER, Rendered, render, render_text, validate, write_files, write_run
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.render.pipeline import render_run
from torchgang.run.document import read_document
from torchgang.run.model import Spec

WORD = st.text("ab19-", min_size=1, max_size=70).map(lambda word: word.strip("-") or "0")
NAMES = st.lists(WORD, min_size=1, max_size=3).map(".".join)
TRICKY = [
    "$",
    "$$",
    "$(HOME)",
    "${X}",
    "$(",
    "'",
    '"',
    "\\",
    "\n",
    "\r\n",
    " ",
    "é",
    "no",
    "010",
    "1e3",
    "#",
    ": ",
    "\x85",
]
TEXT = st.lists(st.sampled_from(TRICKY) | st.characters(min_codepoint=1, codec="utf-8"), max_size=6).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
SPECS = st.fixed_dictionaries(
    {"platform": st.sampled_from(["gke", "eks", "aks", "onprem"])},
    optional={
        "nodes": st.integers(1, 1000),
        "minNodes": st.just(1),
        "spares": st.integers(0, 2),
        "gpu": st.sampled_from([{"count": 0}, {"count": 8}, {"count": 2, "type": "h100"}]),
        "spot": st.booleans(),
        "code": st.just({"dir": "src"}),
        "image": st.just("mine:1"),
        "args": st.lists(TEXT, max_size=2),
        "env": st.dictionaries(st.sampled_from(["A", "HOME"]), TEXT),
        "params": st.dictionaries(TEXT, VALUES, max_size=2),
        "requirements": st.just(["timm"]),
        "resources": st.just({"requests": {"memory": "16Gi"}}),
        "nodeSelector": st.just({"zone": "a"}),
        "tolerations": st.just([{"key": "a", "operator": "Exists"}]),
        "storage": st.just({"data": {"claimName": "all"}, "output": {"claimName": "all"}}),
        "kueue": st.just({"queue": "a"}),
        "nativeGang": st.just({"kubernetesVersion": "1.37"}),
        "podPatch": st.just({"spec": {"nodeSelector": {"a": "b"}, "initContainers": [{"name": "a", "image": "b"}]}}),
    },
)


def as_the_kubelet_expands(text):
    return re.sub(r"\$(\$|\([^)]*\))", lambda found: "$" if found[1] == "$" else "EXPANDED", text)


def as_saved(value):
    """JSON that YAML can read: it takes no raw control characters."""
    return json.dumps(json.loads(f'{{"spec": {json.dumps(value)}}}') | manifests.load(HEADER)[0])


@given(NAMES, st.sampled_from([1, 10, 11, 1000, 100_000]))
@example("a" * 253, 100_000)
@example("7.b", 1)
def test_every_derived_name_is_legal_and_its_own(tmp_path, name, nodes):
    rendered = render(tmp_path, {"name": name}, nodes=nodes)
    neighbour = render(tmp_path, {"name": f"{name[:-1]}z"}, nodes=nodes)

    label = "[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
    assert re.fullmatch(label, f"{rendered.revision}-{nodes - 1}")
    assert rendered.pod["subdomain"] == rendered.of("Service")[0]["metadata"]["name"] == rendered.revision
    for manifest in rendered:
        assert re.fullmatch(r"[a-z0-9]+(([-]+|\.)[a-z0-9]+)*", manifest["metadata"]["name"])
        for value in manifest["metadata"]["labels"].values():
            assert re.fullmatch("[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", value)
    assert rendered.revision != neighbour.revision
    assert rendered.job["metadata"]["labels"][manifests.RUN] != neighbour.job["metadata"]["labels"][manifests.RUN]


def test_the_runs_directory_does_not_depend_on_its_size(tmp_path):
    small, large = (render(tmp_path, {"name": "a" * 100}, nodes=nodes) for nodes in (2, 100_000))

    assert small.job["metadata"]["labels"][manifests.RUN] == large.job["metadata"]["labels"][manifests.RUN]


@given(st.lists(TEXT, max_size=3), TEXT, st.dictionaries(TEXT | st.just("params.json"), VALUES, max_size=3))
def test_text_stays_text(tmp_path_factory, args, value, params):
    directory = tmp_path_factory.mktemp("text")
    spec = {"image": "mine", "command": ["run"], "args": args, "env": {"A": value}, "params": params}

    rendered = Rendered(manifests.load(manifests.dump(render_text(directory, as_saved(spec)))))

    write_files(directory / "params", rendered.params)
    (directory / "params").mkdir(exist_ok=True)
    assert [as_the_kubelet_expands(word) for word in rendered.container["args"]] == ["run", *args]
    assert as_the_kubelet_expands(rendered.env["A"]) == value
    assert read_params({"TORCHGANG_PARAMS_DIR": str(directory / "params")}) == params


@given(SPECS)
def test_any_mix_is_valid_repeatable_and_its_own_fixed_point(tmp_path, src, spec):
    write_files(tmp_path, {"run.yaml": as_saved(spec), "elsewhere/src/train.py": (src / "train.py").read_text()})
    once = []
    render_run(read_document(tmp_path / "run.yaml"), once, tmp_path)
    twice = deepcopy(once)
    render_run(read_document(tmp_path / "run.yaml"), twice, tmp_path)

    reordered = render_text(tmp_path / "elsewhere", as_saved(dict(reversed(spec.items()))))

    assert twice == once
    assert manifests.dump(reordered) == manifests.dump(render_text(tmp_path, as_saved(spec)))
    assert validate([reordered.job], "1.37") == []


@pytest.mark.parametrize("field", Spec.field_names())
def test_no_shape_of_value_ends_in_a_traceback(tmp_path, field):
    refused = 0
    for value in (
        "",
        "x y",
        -1,
        10**30,
        [],
        [None],
        [[]],
        [{}],
        [{"name": []}],
        {"": None},
        {"spec": {"volumes": None}},
    ):
        try:
            render_text(tmp_path, write_run(tmp_path, **{field: value}).read_text())
        except InputError:
            refused += 1
    assert refused > 0
