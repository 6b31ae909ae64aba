"""Three local pods under torchgang, under torchrun's elastic mode and under torchft."""

import contextlib
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import psutil

from bench.steps import TIMED
from tests.pods import Pods
from tests.support import BIN, ROOT, processes_with, wait_until
from torchgang_runtime.snapshots import PodMemory

NODES, MIN_NODES = 3, 2
TORCHFT = ROOT / ".tools/torchft"
# With two attempts, agents that are alive are taken for dead.
TUNED_RENDEZVOUS = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=3,is_host=false"
_STORE = (
    "import signal, sys, torch.distributed as dist; "
    "store = dist.TCPStore('127.0.0.1', int(sys.argv[1]), is_master=True, wait_for_workers=False); signal.pause()"
)


class System(Protocol):
    def start(self, pod: int) -> None: ...
    def evict(self, pod: int) -> None: ...
    def kill(self, pod: int) -> None: ...


class Torchgang:
    def __init__(self, pods: Pods, memory: Path) -> None:
        self.pods, self._memory = pods, memory

    def start(self, pod: int) -> None:
        shutil.rmtree(snapshots := self._memory / str(pod), ignore_errors=True)
        self.pods.start(pod, TORCHGANG_SNAPSHOT_DIR=snapshots)

    def kill(self, pod: int) -> None:
        self.pods[pod].kill()

    def memory_of(self, pod: int) -> int:
        """What counts against its limit: its processes' own pages, and its snapshots."""
        with contextlib.suppress(psutil.Error):
            launcher = psutil.Process(self.pods[pod].process.pid)
            own = (each.memory_info() for each in (launcher, *launcher.children(recursive=True)))
            return int(sum(e.rss - e.shared for e in own)) + PodMemory(self._memory / str(pod)).size(with_spares=True)
        return 0

    def evict(self, pod: int) -> None:
        self.pods[pod].process.terminate()


class PeerPods:
    def __init__(self, directory: Path, command: list[str], **env: str) -> None:
        self._directory, self._command = directory, command
        self._pods: dict[int, subprocess.Popen[bytes]] = {}
        self._env = {
            **os.environ,
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "TORCHGANG_DATA_DIR": str(directory),
            "TORCHGANG_OUTPUT_DIR": str(directory / "output"),
            **env,
        }

    def start(self, pod: int) -> None:
        self._pods[pod] = self.spawn([word.replace("IS_FIRST", str(pod == 0)) for word in self._command], POD=str(pod))

    def evict(self, pod: int) -> None:
        self._pods[pod].terminate()

    def kill(self, pod: int) -> None:
        first = psutil.Process(self._pods[pod].pid)
        for each in (first, *first.children(recursive=True)):
            each.kill()

    def spawn(self, command: list[str], **env: str) -> subprocess.Popen[bytes]:
        with (self._directory / f"pod{env.get('POD', '')}.log").open("ab") as log:
            return subprocess.Popen(command, env=self._env | env, stdout=log, stderr=log, start_new_session=True)

    def close(self) -> None:
        while pids := processes_with(f"TORCHGANG_DATA_DIR={self._directory}\0"):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def torchgang(directory: Path, **env: str) -> Iterator[System]:
    command = ["torchrun", str(TIMED / "train.py")]
    settings = {"TORCHGANG_MIN_NODES": MIN_NODES, "TORCHGANG_PROGRESS_SECONDS": ""}
    pods = Pods(directory, NODES, command, server=None, **settings, **env)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        try:
            yield Torchgang(pods, Path(memory))
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                pods.__exit__()


@contextlib.contextmanager
def torchrun(directory: Path, *, is_tuned: bool = False, script: str = "train.py", **env: str) -> Iterator[System]:
    port = _free_port()
    flags = [f"--nnodes={MIN_NODES}:{NODES}", "--max-restarts=1000", "--local-addr=127.0.0.1", "--rdzv-id=bench"]
    flags += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    flags += [f"--rdzv-conf={TUNED_RENDEZVOUS if is_tuned else 'is_host=IS_FIRST'}"]
    # Or a restarted worker reads its dead peers' addresses from the store, and no run recovers.
    env |= {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with contextlib.closing(PeerPods(directory, [str(BIN / "torchrun"), *flags, str(TIMED / script)], **env)) as peer:
        if is_tuned:  # a store outside the pods, so that it survives pod 0
            peer.spawn([sys.executable, "-c", _STORE, str(port)])
            _wait_for(port)
        yield peer


@contextlib.contextmanager
def torchft(directory: Path, **env: str) -> Iterator[System]:
    port = _free_port()
    env |= {"PYTHONPATH": str(TORCHFT), "TORCHFT_LIGHTHOUSE": f"http://127.0.0.1:{port}"}
    flags = [f"--min_replicas={MIN_NODES}", "--join_timeout_ms=1000", "--heartbeat_timeout_ms=1000"]
    with contextlib.closing(PeerPods(directory, [sys.executable, str(TIMED / "train_torchft.py")], **env)) as peer:
        peer.spawn([sys.executable, str(TORCHFT / "bin/torchft_lighthouse"), f"--bind=127.0.0.1:{port}", *flags])
        _wait_for(port)
        yield peer


SYSTEMS: dict[str, Callable[[Path], contextlib.AbstractContextManager[System]]] = {
    "torchgang": torchgang,
    "torchrun, tuned": lambda directory: torchrun(directory, is_tuned=True),
    "torchrun, default": torchrun,
    "torchft, tuned": torchft,
}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_for(port: int) -> None:
    def answers() -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    wait_until(answers, f"port {port}")
