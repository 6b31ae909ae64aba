"""New processes that cost no import. Each is forked from a server that has done the slow ones, once for all tests."""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import io
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
HOME = "TESTS_FORK_SERVERS"  # the variable that names their directory. conftest.py sets it
_TORCH = ["torch._dynamo", "torch.distributed.fsdp", "torch.distributed.checkpoint", "torch.distributed.optim"]
IMPORTS = {
    "cli": ["torchgang.cli", "torchgang.function", "torchgang.commands.run", "torchgang.commands.compare"],
    "torch": [*_TORCH, "torchdata.stateful_dataloader", "pytest", "tests.support", "launcher.main"],
    # Forked from the server of torch.
    "trainers": ["transformers.trainer", "transformers.models.gpt2.modeling_gpt2", "lightning"],
}


class Fork:
    """As much of Popen as the tests need. It runs `function(*arguments)`, and ends as Python does."""

    def __init__(self, server, function, *arguments, env=None, cwd=None, stdin=None, stdout=None, stderr=None):
        self._socket, self.returncode = _connect(server), None
        self._answers = self._socket.makefile("rb", buffering=0)
        with open(os.devnull) as nothing:  # noqa: PTH123
            files = [(stdin or nothing).fileno(), stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2]
            socket.send_fds(self._socket, [b"."], files)
        call = pickle.dumps((function, arguments))
        self._socket.sendall(pickle.dumps((dict(os.environ if env is None else env), cwd or Path.cwd(), call)))
        self._keeper, self.pid = map(int, self._answers.readline().split())

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._socket], [], [], seconds)[0]:
            self.returncode = int(self._answers.readline())
        return self.returncode

    def wait(self, timeout=None):
        assert self.poll(timeout) is not None, "it has not ended"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def family(self):
        """It, and all that it has started, also what has outlived it."""
        living = []
        for each in psutil.Process(self._keeper).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                living += [each.pid] * (each.status() != psutil.STATUS_ZOMBIE)
        return living

    def close(self):
        """Kills what is left."""
        self._answers.close()
        self._socket.close()


def run(server, function, *arguments, input=None, text=True, check=False, **options):
    """As subprocess.run with capture_output."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        given.write(input.encode() if isinstance(input, str) else input or b"")
        given.seek(0)
        fork = Fork(server, function, *arguments, stdin=given, stdout=out, stderr=errors, **options)
        with contextlib.closing(fork):
            status = fork.wait()
        printed = [os.pread(file.fileno(), 1 << 30, 0) for file in (out, errors)]
    assert not (check and status), printed[1].decode()
    return subprocess.CompletedProcess(arguments, status, *(each.decode() if text else each for each in printed))


def program(module, *argv):
    sys.argv = list(map(str, argv))
    importlib.import_module(module).main()


def script(*argv):
    import runpy

    sys.argv = list(map(str, argv))
    sys.path.insert(0, str(Path(argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")


def end_as_python_does(function, *arguments):
    try:
        function(*arguments)
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
    except BaseException as error:
        sys.last_value, status = error, 1
        sys.excepthook(*sys.exc_info())
    threading._shutdown()
    atexit._run_exitfuncs()
    for file in [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]:
        with contextlib.suppress(Exception):
            file.flush()
    os._exit(status)


def _connect(server):
    path = Path(os.environ[HOME], server)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with socket.socket(socket.AF_UNIX) as listener, path.with_suffix(".log").open("w") as log:
                listener.bind(str(path))
                listener.listen(64)
                if server in ("cli", "torch"):
                    env = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/trainer", "OMP_NUM_THREADS": "1"}
                    command = [sys.executable, "-c", f"from tests.forks import _serve; _serve({server!r})"]
                    subprocess.Popen(command, env=env, stdin=listener, stdout=log, stderr=log)
                else:
                    _started.append(Fork("torch", _serve, server, stdin=listener, stdout=log, stderr=log))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


_started = []


def _serve(server):
    gc.disable()
    for name in IMPORTS[server]:
        importlib.import_module(name)
    if server == "cli":
        from torchgang.render.overlay import overlay_objects

        overlay_objects("local")
    gc.freeze()
    gc.enable()
    # gloo's threads spin while the thread that they wait for is preempted, which this makes rarer.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=os.dup(0))
    listener.settimeout(1)
    while Path(os.environ[HOME]).exists():
        with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                try:
                    _keep(connection)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
    os._exit(0)


def _keep(connection):
    """Starts the process, tells its status, and adopts its orphans until the test lets go."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
    files = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as request:
        env, cwd, call = pickle.load(request)
    if not (pid := os.fork()):
        connection.close()
        for number, file in enumerate(files):
            os.dup2(file, number)
            os.close(file)
        os.environ.clear()
        os.environ.update(env)
        os.chdir(cwd)
        tempfile.tempdir = None
        function, arguments = pickle.loads(call)
        end_as_python_does(function, *arguments)
    for file in files:
        os.close(file)
    with contextlib.suppress(ConnectionError):
        connection.sendall(b"%d %d\n" % (os.getpid(), pid))
        if connection not in select.select([connection, os.pidfd_open(pid)], [], [])[0]:
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            connection.recv(1)
    for each in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            each.kill()
