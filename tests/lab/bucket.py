"""A real S3 server on loopback, and mounts of its bucket that can do as little as Mountpoint for S3."""

import contextlib
import os
import shutil
import socket
import subprocess

from tests.support import ROOT, wait_until

_PATH = os.pathsep.join([str(ROOT / ".tools/bucket/bin"), os.environ["PATH"]])
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
_KEYS = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
# With no cache there is no append and no seek, and with no copy no rename. Mountpoint too keeps attributes for 1 s.
_STRICT = ["--vfs-cache-mode=off", "--attr-timeout=1s", "--disable=Copy,Move,DirMove"]
# Not 0, since rclone sweeps this cache on a timer of twice its age, and would do nothing else.
# The sweep also loses an empty directory that is not an object, which no cloud's mount does.
_STRICT += ["--dir-cache-time=100ms", "--s3-directory-markers"]
# Or it would look at each upload afterwards, and notice a rival's, which the clouds' mounts do not.
_STRICT += ["--s3-no-head"]


class Bucket:
    def __init__(self, directory, port):
        self._directory, self._stack, self._mounts = directory, contextlib.ExitStack(), 0
        settings = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": f"http://127.0.0.1:{port}"} | _KEYS
        self._env = {f"RCLONE_CONFIG_STORE_{name}": value for name, value in settings.items()}
        self._env |= {"PATH": _PATH, "HOME": str(directory), "RCLONE_CONFIG": os.devnull}

    def create(self):
        command = ["rclone", "rcat", "--retries=1", "--low-level-retries=1", "store:results/made"]
        return subprocess.run(command, env=self._env, input=b"\n", capture_output=True).returncode == 0

    def mount(self):
        """A new one, which shares nothing with the others but the server."""
        self._mounts += 1
        (path := self._directory / f"mount-{self._mounts}").mkdir()
        command = ["rclone", "mount", "store:results", path, *_STRICT]
        self._stack.callback(subprocess.run, ["fusermount3", "-uzq", path])
        process = self._stack.enter_context(_running(command, self._env, path.with_suffix(".log")))
        wait_until(lambda: path.is_mount() or process.poll() is not None, "the mount")
        assert path.is_mount(), path.with_suffix(".log").read_text()
        return path

    def unmount_all(self):
        self._stack.close()


@contextlib.contextmanager
def _running(command, env, log):
    with log.open("wb") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def running_bucket(directory):
    if missing := [name for name in ("weed", "rclone", "fusermount3") if not shutil.which(name, path=_PATH)]:
        raise RuntimeError(f"a bucket's mounts need {', '.join(missing)}: see tests/lab/README.md")
    with contextlib.ExitStack() as stack:
        with contextlib.ExitStack() as probes:
            free = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
            ports = {name: probe.getsockname()[1] for name, probe in zip(_PORTS, free, strict=True)}
        server = ["weed", "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        server += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
        server += ["-volume.minFreeSpace=100MiB", *(f"-{name}={port}" for name, port in ports.items())]
        env = {"PATH": _PATH, "HOME": str(directory)} | {f"AWS_{name}": value for name, value in _KEYS.items()}
        env["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"  # a young server is slow to make its second volume
        process = stack.enter_context(_running(server, env, directory / "server.log"))
        bucket = Bucket(directory, ports["s3.port"])
        stack.callback(bucket.unmount_all)
        wait_until(lambda: process.poll() is not None or bucket.create(), "the S3 server", seconds=60, pause=0.5)
        assert process.poll() is None
        yield bucket
