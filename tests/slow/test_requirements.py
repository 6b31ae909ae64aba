"""Local runs that install packages, and the manual's example of another launcher. `make slow` runs these."""

import json
import os

import pytest

from launcher.packages import unpack
from launcher.requirements import install_requirements
from tests.function.runs import write_files, write_run
from tests.function.test_in_pods import run_locally
from tests.support import BIN, ROOT, write_wheel
from torchgang_gang.exits import Exit
from torchgang_runtime.log import Log

TEXT = "$(HOME) ${HOME} $$ $é 'a' \"b\" \\ \n é"
REPORT = """\
#!/usr/bin/env python3
import json, os, pathlib, sys
import extra, needed
seen = [sys.argv[1:], os.environ["TEXT"], json.load(open(os.environ["TORCHGANG_PARAMS"])), open("text").read()]
pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"], f"seen-{os.environ['NODE_RANK']}.json").write_text(json.dumps(seen))
"""


def test_text_and_requirements_reach_every_pod_and_are_installed_once(tmp_path):
    src = tmp_path / "src"
    write_wheel(tmp_path / "wheels", "extra", "needed", "torch")
    write_wheel(tmp_path / "wheels", "needed")
    write_files(src, {"tools/report.py": REPORT, "tools/text": TEXT})
    (src / "tools/report.py").chmod(0o755)
    requirements = ["--no-index", f"--find-links {tmp_path / 'wheels'}", "extra"]
    spec = {"args": [TEXT], "env": {"TEXT": TEXT}, "params": {"text": TEXT, "a b": [1]}, "requirements": requirements}
    path = write_run(tmp_path, code={"dir": "src"}, workingDir="tools", command=["./report.py"], **spec)

    first = run_locally(path, tmp_path)
    seen = [json.loads(file.read_text()) for file in tmp_path.glob("output/demo/*/seen-*.json")]
    second = run_locally(path, tmp_path, "--set", "metadata.name=other")

    assert seen == [[[TEXT], TEXT, spec["params"], TEXT]] * 2
    assert (first.count("installing"), second.count("installing")) == (1, 0)
    assert len(list(tmp_path.glob("output/other/*/seen-*.json"))) == 2
    (archive,) = (
        each for each in tmp_path.glob("output/.packages/*/*.tar") if not each.with_suffix(".tar.needs").exists()
    )
    installed = unpack(archive, tmp_path)
    # Not torch, which the image has.
    assert sorted(each.name for each in installed.glob("*.dist-info")) == ["extra-1.dist-info", "needed-1.dist-info"]
    assert os.access(installed / "bin/extra", os.X_OK)


def test_a_requirement_that_cannot_be_had_ends_the_run_and_leaves_nothing(tmp_path):
    lines = json.dumps(["--no-index", "absent"])
    env = {"PATH": str(BIN), "PIP_CONFIG_FILE": os.devnull, "TORCHGANG_REQUIREMENTS": lines}

    with pytest.raises(Exit, match="No matching distribution found for absent") as raised:
        install_requirements(env | {"TORCHGANG_OUTPUT_DIR": str(tmp_path / "run/experiment")}, tmp_path, Log())

    assert raised.value.ending.status == 78
    assert list(tmp_path.glob(".packages/*/*")) == []


def test_a_command_can_be_accelerate_launch(tmp_path):
    run_locally(ROOT / "examples/accelerate/run.yaml", tmp_path, "--set", "requirements=null")

    (file,) = tmp_path.glob("output/accelerate/*/fit.json")
    assert json.loads(file.read_text()) == pytest.approx({"slope": 3, "intercept": 2, "ranks": 2}, abs=1e-3)


def test_a_long_install_says_how_far_it_is(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("launcher.requirements.REMINDER_SECONDS", 0.01)
    write_wheel(tmp_path / "wheels", "extra", "needed")
    write_wheel(tmp_path / "wheels", "needed")
    lines = json.dumps(["--no-index", f"--find-links {tmp_path / 'wheels'}", "extra"])
    env = {"PATH": str(BIN), "PIP_CONFIG_FILE": os.devnull, "TORCHGANG_REQUIREMENTS": lines}

    install_requirements(env | {"TORCHGANG_OUTPUT_DIR": str(tmp_path / "run/experiment")}, tmp_path, Log())

    said = "".join(capfd.readouterr())
    assert "pip still resolves the requirements" in said and "pip still installs the requirements" in said
