import hashlib
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import download as downloading
import published
from download import download
from tests.support import ROOT, wait_until
from torchgang_loop import SettingsError
from torchgang_runtime import volume

FILES = {"a.gz": b"a" * 5000, "b.gz": b"b" * 5000}
SUMS = {name: [hashlib.md5(content).hexdigest()] for name, content in FILES.items()}


class Site(ThreadingHTTPServer):
    """Serves `files`. Each entry of `faults` spoils one answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.faults, self.asked = dict(FILES), [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.go_on = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, name = self.server, self.path.lstrip("/")
        site.asked.append(name)
        fault = site.faults.pop(0) if site.faults else None
        if fault == "busy" or name not in site.files:
            self.send_error(503 if fault else 404)
            return
        content = b"x" * 5000 if fault == "garbled" else site.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100])
        if fault == "stall":
            site.go_on.wait()
        while fault == "trickle" and not site.go_on.wait(0.05):
            self.wfile.write(b"x")
        if fault != "cut":
            self.wfile.write(content[100:])

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Site() as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def start_download(site, folder):
    code = f"import pathlib, download; download.download({site.url!r}, {SUMS!r}, pathlib.Path({str(folder)!r}))"
    return subprocess.Popen([sys.executable, "-c", code], cwd=ROOT / "trainer", stdout=subprocess.PIPE, text=True)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_many_processes_download_once(site, tmp_path):
    site.faults = ["stall"]
    processes = [start_download(site, tmp_path) for _ in range(5)]
    first_words = sorted(process.stdout.readline().split()[0] for process in processes)
    assert first_words == ["downloading", *4 * ["waiting"]]
    assert not FILES.keys() & files_in(tmp_path).keys()
    site.go_on.set()
    assert [process.wait() for process in processes] == 5 * [0]
    assert files_in(tmp_path) == FILES
    assert site.asked == list(FILES)


def test_a_killed_download_is_taken_over_and_leaves_nothing(site, tmp_path, monkeypatch):
    site.faults = [None, "stall"]
    with start_download(site, tmp_path) as process:
        wait_until(lambda: len(site.asked) == 2, "the second file")
        process.kill()
    assert not FILES.keys() & files_in(tmp_path).keys()
    monkeypatch.setattr(volume, "LOCK_STALE_SECONDS", 0.3)
    download(site.url, SUMS, tmp_path)
    assert files_in(tmp_path) == FILES


def test_a_slow_holder_keeps_the_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(volume, "LOCK_STALE_SECONDS", 1.5)
    done = []

    def ask():
        volume.once(tmp_path / "lock", lambda: bool(done), lambda: time.sleep(3) or done.append(1), lambda: None)

    threads = [threading.Thread(target=ask) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert done == [1]


@pytest.mark.parametrize("fault", ["busy", "cut", "garbled", "stall", "trickle"])
def test_a_bad_transfer_is_tried_again(site, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(downloading, "TIMEOUT_SECONDS", 0.5)
    site.faults = [fault]
    download(site.url, SUMS, tmp_path, pauses=(0, 0, 0))
    assert files_in(tmp_path) == FILES
    assert site.asked[:2] == ["a.gz", "a.gz"]


@pytest.mark.parametrize(
    ("served", "cause", "tries"), [({"b.gz": b"other"}, "its MD5 sum is", 3), ({}, "Not Found", 1)]
)
def test_a_lasting_fault_names_the_cause_and_publishes_nothing(site, tmp_path, served, cause, tries):
    site.files = {"a.gz": FILES["a.gz"], **served}
    with pytest.raises(SettingsError, match=f"cannot download {site.url}/b.gz: {cause}.*`mirror`"):
        download(site.url, SUMS, tmp_path, pauses=(0, 0))
    assert files_in(tmp_path) == {}
    assert site.asked.count("b.gz") == tries


def test_cifar10_comes_from_the_mirror_and_only_once(site, tmp_path, monkeypatch, cifar_archives):
    site.files = cifar_archives
    name = "cifar-10-python.tar.gz"
    monkeypatch.setitem(published.CIFAR_FILES, name, [hashlib.md5(cifar_archives[name]).hexdigest()])
    for _ in range(2):
        data = published.load_cifar10(tmp_path, f"{site.url}/")
        assert (len(data.train), len(data.test)) == (40, 8)
    assert site.asked == [name]
