"""The command line, the examples and the generated files."""

import json
import re

import jsonschema
import pytest
import yaml

from scripts.generate import generated_files
from tests.function.runs import HEADER, Rendered, build, render_text, run_program, validate, write_files, write_run
from tests.support import PLATFORMS, ROOT
from torchgang.kube import manifests
from torchgang.render import render_path

EXAMPLES = sorted(path for path in ROOT.glob("examples/*/*.yaml") if "kind: Run" in path.read_text())
RUN_SCHEMA = json.loads((ROOT / "schema/run.json").read_text())


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_example_renders_cleanly_and_suits_an_editor(path, capsys, request):
    if "  api: " in path.read_text():
        request.getfixturevalue("real_crds")
    jsonschema.validate(yaml.safe_load(path.read_text()), RUN_SCHEMA)

    assert validate(render_path(path), "1.37") == []
    assert capsys.readouterr().err == ""


def test_there_is_an_example_for_each_platform():
    assert sorted(path.stem for path in EXAMPLES if path.parent.name == "platforms") == PLATFORMS


@pytest.mark.parametrize("page", ["own-code", "schedulers", "function", "workload-apis"])
def test_the_specs_in_the_docs_render(tmp_path, src, page):
    specs = re.findall(r"```yaml\n(spec:.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)

    assert specs
    for spec in specs:
        assert manifests.is_workload(render_text(tmp_path, HEADER + spec)[-1])


@pytest.mark.parametrize("spec", [{"nodse": 2}, {"nodes": 0}, {"platform": "gek"}, {"kueue": {"placement": "x"}}])
def test_the_editors_schema_refuses_what_render_refuses(spec):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(HEADER) | {"spec": spec}, RUN_SCHEMA)


def test_the_generated_files_are_current():
    stale = [path.name for path, content in generated_files().items() if path.read_text() != content]

    assert stale == [], "run `make generate`"


def test_init_writes_what_both_routes_render_alike(tmp_path):
    directory = tmp_path / "2026 My_Project"
    write_files(directory, {"train.py": ""})

    run_program("torchgang", "init", directory, "--platform", "GKE", check=True)
    again = run_program("torchgang", "init", cwd=directory)

    rendered = Rendered(render_path(directory / "run.yaml"))
    assert (rendered.job, rendered.sent) == (build(directory).job, ["train.py"])
    assert rendered.revision.startswith("run-2026-my-project-")
    assert (again.returncode, b"would be overwritten" in again.stderr) == (1, True)


def test_render_writes_the_same_bytes_from_any_directory(tmp_path, src):
    path = write_run(tmp_path, code={"dir": "src"}, args=["é"], resources={"limits": {"a/b": 1, "c/d": 1, "cpu": 1}})

    outputs = {
        run_program("torchgang", "render", *given, cwd=cwd).stdout
        for given, cwd in (([path], "/"), (["../run.yaml"], src))
    }

    assert outputs == {manifests.dump(render_path(path)).encode()}


def test_a_worker_cluster_gets_all_but_the_workload():
    path = ROOT / "examples/schedulers/multikueue.yaml"
    whole = Rendered(render_path(path))

    beforehand = manifests.load(run_program("torchgang", "render", path, "--worker-cluster").stdout)

    assert [*beforehand, whole.job] == whole


@pytest.mark.parametrize(("arguments", "status"), [(["--set", "nodes=0"], 1), (["--set", "nodes"], 2)])
def test_a_fault_leaves_stdout_empty_and_shows_no_traceback(tmp_path, arguments, status):
    done = run_program("torchgang", "render", write_run(tmp_path), *arguments)

    assert (done.returncode, done.stdout) == (status, b"")
    assert b"nodes" in done.stderr
    assert b"Traceback" not in done.stderr


def test_the_help_is_short_and_a_wrong_command_is_corrected():
    shown = run_program("torchgang", "--help", text=True).stdout
    modules = {path.stem for path in ROOT.glob("kfn/torchgang/commands/*.py") if "@click.command" in path.read_text()}

    # One line each, and none cut short.
    assert sorted(re.findall(r"(?m)^  ([a-z]+) +[A-Z].*[^.]\.$", shown)) == sorted(modules)
    assert "Did you mean submit?" in run_program("torchgang", "sumbit", text=True).stderr
