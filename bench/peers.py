"""Three local pods under torchgang, under torchrun's elastic mode and under torchft."""

import contextlib
import io
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from bench.steps import TIMED
from tests.pods import Pods
from tests.support import BIN, ROOT, processes_with, wait_until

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


class Torchgang:
    def __init__(self, pods: Pods) -> None:
        self.pods = pods

    def start(self, pod: int) -> None:
        self.pods.start(pod)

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

    def spawn(self, command: list[str], **env: str) -> subprocess.Popen[bytes]:
        with (self._directory / f"pod{env.get('POD', '')}.log").open("ab") as log:
            return subprocess.Popen(command, env=self._env | env, stdout=log, stderr=log, start_new_session=True)

    def close(self) -> None:
        while pids := processes_with(f"TORCHGANG_DATA_DIR={self._directory}\0"):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def torchgang(directory: Path) -> Iterator[System]:
    command = ["torchrun", str(TIMED / "train.py")]
    settings = {"TORCHGANG_MIN_NODES": MIN_NODES, "TORCHGANG_PROGRESS_SECONDS": ""}
    pods = Pods(directory, NODES, command, **settings)
    try:
        yield Torchgang(pods)
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            pods.__exit__()


@contextlib.contextmanager
def torchrun(directory: Path, *, is_tuned: bool = False) -> Iterator[System]:
    port = _free_port()
    flags = [f"--nnodes={MIN_NODES}:{NODES}", "--max-restarts=1000", "--local-addr=127.0.0.1", "--rdzv-id=bench"]
    flags += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"]
    flags += [f"--rdzv-conf={TUNED_RENDEZVOUS if is_tuned else 'is_host=IS_FIRST'}"]
    # Or a restarted worker reads its dead peers' addresses from the store, and no run recovers.
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with contextlib.closing(
        PeerPods(directory, [str(BIN / "torchrun"), *flags, str(TIMED / "train.py")], **env)
    ) as peer:
        if is_tuned:  # a store outside the pods, so that it survives pod 0
            peer.spawn([sys.executable, "-c", _STORE, str(port)])
            _wait_for(port)
        yield peer


@contextlib.contextmanager
def torchft(directory: Path) -> Iterator[System]:
    port = _free_port()
    env = {"PYTHONPATH": str(TORCHFT), "TORCHFT_LIGHTHOUSE": f"http://127.0.0.1:{port}"}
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
