"""Every way in which torchgang reaches a user who has no checkout. pip sees only the wheels that `make test` got."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
import yaml

from tests.function.runs import run_program
from tests.support import BIN, ROOT, TINY, TOOLS, git, kustomize_build, read_summary, write_overlay

OFFLINE = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "PYTHON"))} | {
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_NO_INDEX": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_COMPILE": "0",
    "PIP_FIND_LINKS": str(ROOT / ".tools/wheels"),
}
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def pip(*arguments):
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], env=OFFLINE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel_from(source, directory):
    pip("wheel", "--no-deps", "--wheel-dir", directory, source)
    (built,) = directory.glob("torchgang-*.whl")
    return built


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    return wheel_from(repository, tmp_path_factory.mktemp("wheel"))


def test_pip_makes_the_same_wheel_from_git(repository, wheel, tmp_path):
    assert wheel_from(f"git+{repository.as_uri()}", tmp_path).read_bytes() == wheel.read_bytes()


def test_an_install_works_from_an_empty_directory(wheel, tmp_path, tiny_data):
    venv.create(tmp_path / "venv", symlinks=True)
    own, work, tools = tmp_path / "venv/bin", tmp_path / "work", tmp_path / "tools"
    for directory in (work, tools):
        directory.mkdir()

    def torchgang(*arguments, status=0):
        env = {"PATH": str(tools), "HOME": str(tmp_path)}
        done = subprocess.run([own / "torchgang", *arguments], cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    pip("--python", own / "python", "install", wheel)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    assert not (site / "torch").exists()
    assert torchgang("--version") == f"torchgang {VERSION}\n"
    torchgang("init")
    assert "Neither kustomize nor kubectl is on the PATH. Install kustomize 5 with `brew install kustomize`" in (
        torchgang("render", "run.yaml", status=1)
    )

    (tools / "kubectl").symlink_to(TOOLS / "kubectl")
    from_checkout = run_program("torchgang", "render", "run.yaml", cwd=work, text=True).stdout
    assert torchgang("render", "run.yaml") == from_checkout != ""
    torchgang("check", "run.yaml")
    assert "which kubectl cannot run. Install kustomize 5" in torchgang("render", ".", status=1)

    (tools / "kustomize").symlink_to(TOOLS / "kustomize")
    assert "kind: Job" in torchgang("render", ".")
    chart = Path(torchgang("path", "helm/chart").strip())
    assert (chart.is_relative_to(site), (chart / "templates/run.yaml").is_file()) == (True, True)
    assert "torchgang[train]" in torchgang("local", "run.yaml", status=1)

    # PyTorch is several GB, so the extra is met by the tests' own copy. That of torchgang there stays out of sight.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (own / "torchrun").write_text((BIN / "torchrun").read_text().replace(str(BIN), str(own)))
    (own / "torchrun").chmod(0o755)
    pip("--python", own / "python", "install", "torchgang[train]")
    settings = [f"--set=params.{name}={value}" for name, value in (TINY | {"epochs": 1}).items()]
    torchgang("local", "run.yaml", "--set=nodes=1", *settings, "--data-dir", tiny_data)
    assert read_summary(work / "output")["step"] == 20


def test_remote_bases_build_to_the_same_bytes_as_local_ones(repository, tmp_path):
    local = write_overlay(tmp_path / "local", "gke", components=["spot", "kueue"], namePrefix="my-")
    kustomization = yaml.safe_load((local / "kustomization.yaml").read_text())
    for field in ("resources", "components", "transformers"):
        inside = ((local / path).resolve().relative_to(ROOT) for path in kustomization[field])
        kustomization[field] = [f"{repository.as_uri()}//{path}?ref=v1" for path in inside]
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))

    assert kustomize_build(tmp_path) == kustomize_build(local)


def test_the_pre_commit_hook_refuses_a_fault_and_passes_its_fix(repository, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    config = {"repos": [{"repo": str(repository), "rev": "v1", "hooks": [{"id": "torchgang-check"}]}]}
    (project / ".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    git(project, "init")

    def commit(content):
        (project / "job.yaml").write_text(content)
        git(project, "add", ".")
        env = OFFLINE | {"HOME": str(tmp_path), "PATH": os.defpath, "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}
        env |= {"PRE_COMMIT_HOME": str(tmp_path / "hooks")}
        return subprocess.run([BIN / "pre-commit", "run"], cwd=project, env=env, capture_output=True, text=True)

    clean = (ROOT / "tests/checks/clean/job.yaml").read_text()
    refused = commit(clean.replace("--nnodes=4", "--nnodes=5"))
    assert (refused.returncode, "[nodes-mismatch]" in refused.stdout) == (1, True), refused.stdout
    assert commit(clean).returncode == 0


def test_the_version_is_the_same_wherever_a_tool_demands_it():
    for file in ("helm/chart/Chart.yaml", "helm/plugin/plugin.yaml"):
        assert yaml.safe_load((ROOT / file).read_text())["version"] == VERSION
