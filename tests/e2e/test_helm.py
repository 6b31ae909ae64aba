"""The chart, under both real versions of Helm."""

import json

import pytest

from tests.cluster.user import rendered, write_run
from tests.function.runs import write_files
from tests.support import BIN, ROOT, contents_of, wait_until

SCRIPT = """\
import json, os, pathlib
params = json.loads(pathlib.Path(os.environ["TORCHGANG_PARAMS"]).read_text())
pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"], "params.json").write_text(json.dumps(params))
"""
VALUES = {
    "code": {"dir": "src"},
    "command": ["python3", "train.py"],
    "params": {"steps": 10_000_000, "tag": "010", "text": "{{ .Values }} $(A) <é>"},
    "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
}


@pytest.mark.parametrize("version", [3, 4])
def test_install_upgrade_and_uninstall(lab, space, tmp_path, version):
    def helm(*arguments, check=True):
        words = [ROOT / f".tools/helm{version}/bin/helm", f"--namespace={space.name}", *arguments]
        return lab.run("env", f"--chdir={tmp_path}", f"HOME={tmp_path}", f"PATH={BIN}:/usr/bin", *words, check=check)

    def results(run):
        return sorted((json.loads(file.read_text()) for file in space.output.glob(f"{run}/*/params.json")), key=len)

    write_files(tmp_path, {"src/train.py": SCRIPT, "values.yaml": json.dumps(VALUES)})
    space.provide(rendered(write_run(tmp_path, "any", "")))
    chart = [ROOT / "helm/chart", "--values=values.yaml"]
    assert helm("version", "--short").stdout.startswith(f"v{version}.")
    forgotten = helm("install", "demo", *chart, check=False)
    assert (forgotten.returncode, "this chart needs --post-renderer torchgang-helm" in forgotten.stderr) == (1, True)

    if version == 4:
        helm("plugin", "install", ROOT / "helm/plugin")
    chart += ["--post-renderer=torchgang-helm"]
    mistyped = helm("install", "demo", *chart, "--set=node=3", check=False)
    assert (mistyped.returncode, "Did you mean nodes?" in mistyped.stderr) == (1, True)

    helm("install", "demo", *chart)
    (first,) = space.wait_for_jobs()
    assert results("demo") == [VALUES["params"]]
    helm("upgrade", "demo", *chart)
    assert [job["metadata"]["uid"] for job in space.get("jobs")] == [first["metadata"]["uid"]]

    helm("upgrade", "demo", *chart, "--set-json=params.lr=0.5")
    # A second release finds the first one's PVCs, and shares them.
    helm("install", "other", *chart, "--set=nodes=1")
    assert len(space.wait_for_jobs()) == 2
    assert results("demo") == [VALUES["params"], VALUES["params"] | {"lr": 0.5}]
    assert results("other") == [VALUES["params"]]

    kept = contents_of(space.output)
    helm("uninstall", "demo", "other")
    wait_until(lambda: not space.get("jobs,pods,services"), "the releases' objects to go", pause=0.5)
    assert [pvc["metadata"].get("deletionTimestamp") for pvc in space.get("persistentvolumeclaims")] == [None] * 2
    assert contents_of(space.output) == kept
