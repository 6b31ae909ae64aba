"""Real launchers on loopback, with the test in the place of the Job controller."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from tests.forks import Fork, end_as_python_does
from tests.support import BIN, ROOT, SCRIPTS, processes_with, wait_until
from torchgang_runtime import events

TRAIN = ["torchrun", str(ROOT / "trainer/train.py")]
# Trains slowly for as long as the file `hold` is in the data directory, so that a fault never comes too late.
HELD_TRAIN = ["torchrun", str(SCRIPTS / "held_train.py")]


def _launch(command):
    """The launcher, where PyTorch is imported already. So its warm process can be a fork too."""
    from launcher.flush import Flusher
    from launcher.main import main
    from torchgang_workers import stacks, warm, warm_server

    def fork_server(command, env, pass_fds, **_):
        if pid := os.fork():
            return mock.Mock(pid=pid, poll=lambda: None if _is_alive(pid) else 1, kill=lambda: os.kill(pid, 9))
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGURG, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        os.closerange(3, *pass_fds), os.closerange(pass_fds[0] + 1, 1024)
        os.environ.clear(), os.environ.update(env)
        sys.path[:0] = ["", *env["PYTHONPATH"].split(":")]
        sys.stdout.reconfigure(write_through=True)
        end_as_python_does(warm_server.main, *pass_fds)

    # The ranks' stacks begin in the tests' own files.
    is_own = stacks.is_users_own
    stacks.is_users_own = lambda file: is_own(file) and ("/tests/scripts/" in file or not file.startswith(str(ROOT)))
    Flusher._write = functools.partialmethod(_write_unless_held_up, Flusher._write)
    warm.subprocess = mock.Mock(Popen=fork_server)
    sys.exit(main(command))


def _write_unless_held_up(flusher, write, share, path):
    """The file `no-flush` in the data directory stands for a volume that takes hours, and `no-flush-N` for pod N's."""
    files = [
        Path(os.environ["TORCHGANG_DATA_DIR"], "no-flush" + end) for end in ("", f"-{os.environ['PET_NODE_RANK']}")
    ]
    while any(map(Path.exists, files)):
        flusher._go_on(share)
        time.sleep(0.05)
    write(flusher, share, path)


def _is_alive(pid):
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == 0


class Pod:
    def __init__(self, directory, command, env, python, stdout, server):
        self.directory = directory
        directory.mkdir(parents=True)
        (directory / "message").touch()
        env = {**env, "TMPDIR": str(directory), "TORCHGANG_TERMINATION_LOG": str(directory / "message")}
        self.snapshots = directory / ".snapshots"
        env = {"TORCHGANG_SNAPSHOT_DIR": str(self.snapshots), **env}
        with (directory / "log").open("wb") as log:
            options = {"env": env, "cwd": ROOT / "trainer", "stdout": stdout or log, "stderr": log}
            if server:
                self.process = Fork(server, _launch, command, **options)
            else:
                self.process = subprocess.Popen([python, "-I", "-S", ROOT / "trainer/launcher", *command], **options)

    @property
    def log(self):
        """What is for people."""
        return "".join(line for line in self._lines() if not line.startswith(events.PREFIX))

    def _lines(self):
        return (self.directory / "log").read_text(errors="replace").splitlines(keepends=True)

    @property
    def message(self):
        return (self.directory / "message").read_text().rpartition("\n")[0]

    @property
    def last_words(self):
        return events.from_line((self.directory / "message").read_text().rpartition("\n")[2])

    @property
    def events(self):
        return list(filter(None, map(events.from_line, self._lines())))

    def progress(self, generation):
        found = [each.progress for each in self.events if (each.kind, each.generation) == ("progress", generation)]
        return found[-1] if found else None

    def wait_for(self, text, count=1):
        wait_until(lambda: self.process.poll() is not None or self.log.count(text) >= count, repr(text))
        assert self.log.count(text) >= count, self.log

    def wait_for_step(self, generation, step):
        def reached():
            assert self.process.poll() is None, self.log
            return (progress := self.progress(generation)) and progress.step >= step

        wait_until(reached, f"step {step} of generation {generation}")

    def wait(self):
        return self.process.wait(120)

    def evict(self):
        self.process.terminate()
        return self.wait()

    def processes(self):
        if isinstance(self.process, Fork):
            return self.process.family()
        return processes_with(f"TMPDIR={self.directory}\0")

    def signal_all(self, number):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        """The container dies whole."""
        if self.process.poll() == 0:
            return
        self.signal_all(signal.SIGSTOP)
        wait_until(lambda: self.signal_all(signal.SIGKILL) or not self.processes(), "the pod to die")
        self.process.wait()


class Pods:
    def __init__(
        self, directory, nodes, command, *, params=None, output=None, python=sys.executable, server="torch", **env
    ):
        """With no `server`, a pod under torchrun imports PyTorch itself, as other pods' launchers always start anew."""
        self.server = server if command[0] == "torchrun" else None
        self.directory, self.nodes, self.command, self.python = Path(directory), nodes, command, python
        self.all, self.current = [], {}
        self.output = (output or self.directory / "output") / "run/experiment"
        (self.directory / "params").mkdir(parents=True)
        (self.directory / "params/params.json").write_text(json.dumps(params or {}))
        # Held, or another test's connection could take it while pod 0 is away.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.env = {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "HOME": self.directory,
            "GLOO_SOCKET_IFNAME": "lo",
            "PET_NNODES": nodes,
            "PET_NPROC_PER_NODE": 1,
            "PET_MASTER_ADDR": "127.0.0.1",
            "TORCHGANG_PORT": self.port,
            "TORCHGANG_RUN": "run",
            "TORCHGANG_REVISION": "run-abc",
            "TORCHGANG_EXPERIMENT": "experiment",
            "TORCHGANG_OUTPUT_ROOT": self.output.parents[1],
            "TORCHGANG_DATA_DIR": self.directory,
            "TORCHGANG_PARAMS_DIR": self.directory / "params",
            "TORCHGANG_GRACE_SECONDS": 60,
            "TORCHGANG_PROGRESS_SECONDS": 0.1,
            **env,
        }

    def __getitem__(self, index):
        return self.current[index]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reserved.close()
        for pod in self.all:
            pod.kill()
            if self.server:
                pod.process.close()
            print(f"--- {pod.directory.name}\n{pod.log}")

    def start(self, *indexes, stdout=None, **env):
        for index in indexes or range(self.nodes):
            settings = {name: str(value) for name, value in {**self.env, "PET_NODE_RANK": index, **env}.items()}
            pod = Pod(
                self.directory / f"pod{index}.{len(self.all)}", self.command, settings, self.python, stdout, self.server
            )
            self.all.append(pod)
            self.current[index] = pod
        return self

    def wait(self):
        return [self.current[index].wait() for index in sorted(self.current)]
