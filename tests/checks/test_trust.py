"""`check` is for anyone's manifests, so a kustomization gets to run no program but our function."""

import json
import os

import pytest

from tests.checks.support import as_json, findings_of, rules, run_check
from tests.function.runs import FUNCTION, with_function, write_files, write_run
from tests.support import BIN, ROOT, TOOLS, git


def plugin(function, kind="Fn", api_version="a/v1"):
    notes = {"config.kubernetes.io/function": function}
    return json.dumps({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "annotations": notes}})


def a_run(function):
    return plugin(function, "Run", "torchgang.dev/v1alpha1")


OURS, THEIRS = a_run(*FUNCTION.values()), plugin("exec: {path: PROGRAM}")
AFTER_OURS = {"ours/kustomization.yaml": "transformers: [run.yaml]", "ours/run.yaml": OURS}
SWAP = [{"op": "replace", "path": "/metadata/annotations", "value": json.loads(THEIRS)["metadata"]["annotations"]}]
STRANGERS = {
    "generator": {"kustomization.yaml": "generators: [fn.yaml]", "fn.yaml": THEIRS},
    "under our kind": {"kustomization.yaml": "transformers: [fn.yaml]", "fn.yaml": a_run("exec: {path: PROGRAM}")},
    "in the Run's file": {"kustomization.yaml": "transformers: [fn.yaml]", "fn.yaml": f"{OURS}\n---\n{THEIRS}"},
    "validator": {"kustomization.yaml": "resources: [ours]\nvalidators: [fn.yaml]", "fn.yaml": THEIRS},
    "capitals": {"kustomization.yaml": "resources: [ours]\nTransformers: [fn.yaml]", "fn.yaml": THEIRS},
    "inline": {"kustomization.yaml": json.dumps({"resources": ["ours"], "transformers": [THEIRS]})},
    "inline on lines": {"kustomization.yaml": json.dumps({"resources": ["ours"], "transformers": [f"{THEIRS}\n"]})},
    "in a base": {
        "kustomization.yaml": "resources: [ours, base]",
        "base/kustomization.yaml": "generators: [fn.yaml]",
        "base/fn.yaml": THEIRS,
    },
    "in a list": {
        "kustomization.yaml": "resources: [ours]\ntransformers: [fn.yaml]",
        "fn.yaml": f'{{"apiVersion": "builtin", "kind": "List", "items": [{THEIRS}]}}',
    },
    "patched in": {
        "kustomization.yaml": "transformers: [plugins]",
        "plugins/kustomization.yaml": json.dumps(
            {"resources": ["run.yaml"], "patches": [{"target": {"kind": "Run"}, "patch": json.dumps(SWAP)}]}
        ),
        "plugins/run.yaml": OURS,
    },
}


@pytest.mark.parametrize("files", STRANGERS.values(), ids=STRANGERS)
def test_another_program_runs_only_when_it_is_allowed(tmp_path, files, monkeypatch):
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n")
    program.chmod(0o755)
    directory = tmp_path / "theirs"
    # Our own function is tried below. Here it need only be known by its name.
    (ours := tmp_path / "torchgang-fn").symlink_to("/bin/cat")
    monkeypatch.setattr("torchgang.programs.search_path", lambda: f"{ours.parent}:{TOOLS}:{os.defpath}")
    write_files(directory, {name: text.replace("PROGRAM", str(program)) for name, text in (AFTER_OURS | files).items()})
    (finding,) = findings_of(directory)
    assert (finding.rule, finding.fix) == ("unreadable", "If you trust it, add --enable-exec.")
    assert not (tmp_path / "ran").exists()
    run_check(directory, "--enable-exec")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("program", ["torchgang-fn", BIN / "torchgang-fn"], ids=["on the PATH", "by its path"])
def test_our_function_runs_beside_builtin_plugins(tmp_path, program):
    write_run(tmp_path, {"annotations": dict.fromkeys(FUNCTION, f"exec: {{path: {program}}}")}, platform="gke")
    report = as_json(with_function(tmp_path, "gke"))
    assert (report["findings"], report["workloads"]) == ([], 1)


def test_the_example_is_built():
    assert as_json(ROOT / "examples/project")["workloads"] == 1


def test_a_remote_base_cannot_be_read_first_so_it_needs_the_flag(tmp_path):
    write_files(remote := tmp_path / "remote", {"kustomization.yaml": "configMapGenerator: [{name: a}]"})
    for arguments in (["init"], ["add", "."], ["commit", "--message=Add a base"]):
        git(remote, *arguments)
    kustomization = f"resources: ['file://{remote}']\ntransformers: [run.yaml]"
    write_files(mine := tmp_path / "mine", {"kustomization.yaml": kustomization, "run.yaml": OURS})
    assert rules(findings := findings_of(mine)) == {"unreadable"}
    assert f"file://{remote}" in findings[0].message
    assert as_json(mine, "--enable-exec")["workloads"] == 1
