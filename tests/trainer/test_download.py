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
        self.starts, self.takes_ranges = [], True
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.go_on = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, name = self.server, self.path.removeprefix("/copy").lstrip("/")
        site.asked.append(name)
        fault = site.faults.pop(0) if site.faults else None
        if fault == "busy" or name not in site.files:
            self.send_error(503 if fault else 404)
            return
        content = b"x" * 5000 if fault == "garbled" else site.files[name]
        start = int(self.headers.get("Range", "=0").partition("=")[2].rstrip("-")) * site.takes_ranges
        site.starts.append(start)
        if start >= len(content):
            self.send_error(416)
            return
        content = content[start:]
        self.send_response(206 if start else 200)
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
    code = f"import pathlib, download; download.download({[site.url]!r}, {SUMS!r}, pathlib.Path({str(folder)!r}))"
    return subprocess.Popen(
        [sys.executable, "-c", code], cwd=ROOT / "trainer/classifier", stdout=subprocess.PIPE, text=True
    )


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
        wait_until(lambda: any(each.stat().st_size for each in tmp_path.glob(".b.gz.*")), "the second file")
        process.kill()
    assert not FILES.keys() & files_in(tmp_path).keys()
    monkeypatch.setattr(volume, "LOCK_STALE_SECONDS", 0.3)
    download([site.url], SUMS, tmp_path)
    assert files_in(tmp_path) == FILES
    assert (site.asked, site.starts) == (["a.gz", "b.gz", "b.gz"], [0, 0, 100])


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
    download([site.url], SUMS, tmp_path, pauses=(0, 0, 0))
    assert files_in(tmp_path) == FILES
    assert site.asked[:2] == ["a.gz", "a.gz"]


@pytest.mark.parametrize(("takes_ranges", "starts"), [(True, [0, 100, 200, 0]), (False, [0, 0, 0, 0])])
def test_a_cut_transfer_goes_on_where_it_was(site, tmp_path, takes_ranges, starts):
    site.faults, site.takes_ranges = ["cut", "cut"], takes_ranges
    download([site.url], SUMS, tmp_path, pauses=(0, 0))
    assert (files_in(tmp_path), site.starts) == (FILES, starts)


@pytest.mark.parametrize("size", [10, 6000])
def test_a_leftover_of_another_file_is_dropped(site, tmp_path, size):
    (tmp_path / ".a.gz.0000.partial").write_bytes(b"?" * size)
    download([site.url], SUMS, tmp_path, pauses=(0,))
    assert files_in(tmp_path) == FILES


def test_a_slow_source_shows_its_progress_and_gives_way_to_the_next(site, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(downloading, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(downloading, "PROGRESS_SECONDS", 0.1)
    monkeypatch.setattr(downloading, "SLOWEST_BYTES_PER_SECOND", 1)
    site.files["x.gz"], site.faults = b"x" * 5000, ["trickle"]

    download([site.url, f"{site.url}/copy"], {"x.gz": [hashlib.md5(b"x" * 5000).hexdigest()]}, tmp_path, pauses=())

    said = capsys.readouterr().out
    assert "downloaded 0.0 of 0.0 MB, at " in said
    assert f"less than 500 kB/s\ndownloading {site.url}/copy/x.gz, from byte {site.starts[1]}\n" in said
    assert files_in(tmp_path) == {"x.gz": b"x" * 5000}


def test_every_source_that_failed_is_named(site, tmp_path):
    with pytest.raises(SettingsError, match=f"{site.url}/gone/a.gz: Not Found, or {site.url}/lost/a.gz: Not Found"):
        download([f"{site.url}/gone", f"{site.url}/lost"], SUMS, tmp_path)


@pytest.mark.parametrize(
    ("served", "cause", "tries"), [({"b.gz": b"other"}, "its MD5 sum is", 3), ({}, "Not Found", 1)]
)
def test_a_lasting_fault_names_the_cause_and_publishes_nothing(site, tmp_path, served, cause, tries):
    site.files = {"a.gz": FILES["a.gz"], **served}
    with pytest.raises(SettingsError, match=f"cannot download {site.url}/b.gz: {cause}.*`mirror`"):
        download([site.url], SUMS, tmp_path, pauses=(0, 0))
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
