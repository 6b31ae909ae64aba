"""Which packages a pod gets, and what it does when their index is down."""

import base64
import contextlib
import functools
import http.server
import json
import os
import threading
from pathlib import Path

import pytest

from launcher import packages, requirements
from tests.function.runs import write_files
from tests.support import BIN, write_wheel
from torchgang_gang.exits import Exit
from torchgang_runtime.log import Log


@contextlib.contextmanager
def flushed_log():
    """A log writes from a thread of its own, so a test can read it only once it is closed."""
    try:
        yield (log := Log())
    finally:
        log.close(60)


@pytest.fixture
def installed_for(tmp_path, monkeypatch):
    """Where the packages are, with no pip."""
    monkeypatch.chdir(tmp_path)
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.setattr(requirements, "_install", lambda wanted, home, *_: packages.publish(empty, home, None))

    def install(lines, experiment="first", run="run", **more):
        env = {"TORCHGANG_REQUIREMENTS": json.dumps(lines), "TORCHGANG_SOURCE_DIR": str(tmp_path)}
        env["TORCHGANG_OUTPUT_DIR"] = str(tmp_path / run / experiment)
        env |= more
        with flushed_log() as log:
            requirements.install_requirements(env, tmp_path, log)
        return env["PYTHONPATH"]

    return install


@pytest.mark.parametrize("line", ["-r deps/all.txt", "-rdeps/all.txt", "--requirement=deps/all.txt", "-c deps/all.txt"])
def test_a_change_in_a_nested_file_means_new_packages(tmp_path, installed_for, line):
    write_files(
        tmp_path, {"deps/all.txt": "\ufeff-r base.pins  # and/or more\r\n-r all.txt", "deps/base.pins": "six==1"}
    )
    before = installed_for([line])
    assert installed_for([line], "second") == before
    write_files(tmp_path, {"deps/base.pins": "six==2"})
    assert installed_for([line]) != before


@pytest.mark.parametrize(
    "line", [".", "libs/mine", "-e libs/mine[extra]", "mine @ file:///code/mine", "mine.tar.gz", "-f wheels"]
)
def test_a_local_package_is_installed_anew_for_other_code(tmp_path, installed_for, line):
    first, second = installed_for([line]), installed_for([line], "second")
    write_files(tmp_path, {"source.tar.gz.0": "changed under a pinned experiment"})
    assert len({first, second, installed_for([line])}) == 3


def test_packages_of_an_index_are_shared_by_all_runs_that_use_it(installed_for):
    lines = ["--index-url https://mirror.example/simple", "six>=1.16", "a @ https://mirror.example/a.whl"]
    lines += ["--find-links /data/wheels", "--extra-index-url=file:///data/index"]
    assert installed_for(lines) == installed_for(lines, "second") == installed_for(lines, run="other")
    today, tomorrow = (installed_for(lines, PIP_EXTRA_INDEX_URL=f"https://me:{word}@own.example") for word in "ab")
    assert today == tomorrow != installed_for(lines)


class Index(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.refusals:
            self.send_error(self.server.refusals.pop())
        elif self.server.login not in self.headers.get("Authorization", ""):
            self.send_error(401)
        else:
            super().do_GET()


@pytest.fixture
def index(tmp_path):
    (tmp_path / "index").mkdir()
    write_wheel(tmp_path / "index/extra", "extra")
    handler = functools.partial(Index, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        server.refusals, server.login, server.pod = [], "", tmp_path / "pod"
        server.env = {"PATH": str(BIN), "PIP_CONFIG_FILE": os.devnull, "PIP_RETRIES": "0"}
        server.env["PIP_INDEX_URL"] = f"http://127.0.0.1:{server.server_port}"
        server.env["TORCHGANG_OUTPUT_DIR"] = str(tmp_path / "run/experiment")
        yield server
        server.shutdown()


def install_from(index, *lines):
    with flushed_log() as log:
        requirements.install_requirements(index.env | {"TORCHGANG_REQUIREMENTS": json.dumps(lines)}, index.pod, log)


def test_an_index_that_is_down_for_a_while_is_tried_again(tmp_path, index):
    index.refusals += [502, 503]
    install_from(index, "extra")
    assert len(list(tmp_path.glob("pod/packages/*/extra.py"))) == 1


def test_an_index_that_lacks_the_package_is_not_and_one_that_stays_down_is_named(index, monkeypatch):
    monkeypatch.setattr(requirements, "RETRY_SECONDS", 0)
    with pytest.raises(Exit, match="pip could not install"):
        install_from(index, "absent")
    index.refusals += [503]
    with pytest.raises(Exit, match="the package index has not answered"):
        install_from(index, "extra")


# A build back end that needs no index.
BACK_END = """\
import shutil
def build_wheel(directory, *_, **__):
    return shutil.copy("mine-1-py3-none-any.whl", directory).rpartition("/")[2]
"""


def test_an_edit_of_a_local_package_does_not_store_its_dependencies_again(tmp_path, index, monkeypatch):
    write_wheel(tmp_path / "code", "mine", "extra")
    system = '[build-system]\nrequires = []\nbuild-backend = "back_end"\nbackend-path = ["."]'
    write_files(tmp_path / "code", {"pyproject.toml": system, "back_end.py": BACK_END})
    monkeypatch.chdir(tmp_path / "code")

    def places(digest):
        env = index.env | {"TORCHGANG_REQUIREMENTS": '["."]', "TORCHGANG_SOURCE_DIGEST": digest}
        requirements.install_requirements(env, index.pod, Log())
        return [Path(each) for each in env["PYTHONPATH"].split(os.pathsep)]

    (own, shared), (edited, shared_again) = places("before"), places("after")

    assert own != edited
    assert (edited / "mine.py").exists()
    assert list(tmp_path.rglob("extra.py")) == [shared / "extra.py"] == [shared_again / "extra.py"]
    assert len(list(tmp_path.glob(".packages/*/*.tar"))) == 1


def test_a_project_keeps_the_images_pytorch_and_its_own_pins(tmp_path, index):
    write_wheel(tmp_path / "index/torch", "torch")
    write_wheel(tmp_path / "index/old", "old", "torch==1")

    def install(lines, *constraints):
        project = json.dumps({"requirements": lines, "constraints": constraints})
        env = index.env | {"TORCHGANG_REQUIREMENTS": '["uv.lock"]', "TORCHGANG_PROJECT": project}
        requirements.install_requirements(env, index.pod, Log())

    with pytest.raises(Exit, match=r"old 1 depends on torch==1\s+The user requested \(constraint\) torch==2"):
        install(["old"])
    with pytest.raises(Exit, match="extra==2"):
        install(["extra"], "extra==2")


def test_the_pytorch_of_a_conda_image_is_kept_too(installed_for, monkeypatch, capfd):
    monkeypatch.setattr(requirements, "_packages_of_image", lambda _: ["six-1", "torch-2.4.0-py3.11"])
    installed_for(["uv.lock"], TORCHGANG_PROJECT='{"requirements": ["torch"], "constraints": []}')

    assert "keeping the image's torch==2.4.0\n" in capfd.readouterr().out


@pytest.mark.parametrize("text", ["--index-url {url}  # ours\r\nextra", "extra @ {url}/extra/extra-1-py3-none-any.whl"])
def test_a_password_in_an_included_file_serves_the_download_too(tmp_path, index, text):
    index.login = base64.b64encode(b"ann:secret").decode()
    write_files(tmp_path, {"all.txt": "\ufeff" + text.format(url=f"http://ann:secret@127.0.0.1:{index.server_port}")})
    install_from(index, f"-r {tmp_path}/all.txt")
    assert len(list(tmp_path.glob("pod/packages/*/extra.py"))) == 1


BACKEND = """
import shutil
import yaml  # as flash-attn's needs the image's PyTorch

def build_wheel(directory, *_, **__):
    return shutil.copy({wheel!r}, directory).rpartition("/")[2]
"""


def test_a_package_is_built_against_the_image_if_it_asks_to_be(tmp_path, index):
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    backend = BACKEND.format(wheel=str(next(tmp_path.glob("index/extra/*.whl"))))
    write_files(tmp_path / "source", {"pyproject.toml": project, "backend.py": backend})
    install_from(index, "--no-build-isolation", str(tmp_path / "source"))
    assert len(list(tmp_path.glob("pod/packages/*/extra.py"))) == 1


def test_another_pytorch_is_not_installed_in_silence(tmp_path, index, capfd):
    write_wheel(tmp_path / "index/torch", "torch")
    install_from(index, "torch==1")
    assert "warning: the requirements bring torch-1, which hides" in capfd.readouterr().out
