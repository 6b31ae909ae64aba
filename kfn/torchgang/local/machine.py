"""Fits a pod to this machine: mount paths become directories, DNS names loopback, and the image this Python."""

import os
import re
import shutil
import socket
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torchgang.errors import InputError
from torchgang.kube.resources import gpus_of
from torchgang.workloads.container import expand
from torchgang.workloads.gang import Gang
from torchgang_runtime import contract

from .container import resolve_env
from .volumes import LocalStorage, mount_volumes

# What an image or a node would supply. Anything else of this shell's would make a local run pass that a cluster fails.
INHERITED = re.compile(
    r"LANG|LC_.*|TZ|(?i:.*_proxy)|SSL_.*|.*_CA_BUNDLE|PIP_.*|HF_(HUB_.*|ENDPOINT)|(DY)?LD_LIBRARY_PATH|OPENBLAS_.*"
)


@dataclass(frozen=True, kw_only=True)
class Invocation:
    command: list[str]
    env: dict[str, str]
    directory: Path


class Machine:
    def __init__(self, gang: Gang, storage: LocalStorage, *, progress_seconds: float) -> None:
        self._gang, self._storage, self._progress_seconds = gang, storage, progress_seconds
        self.pods = [(group, index) for group in gang.groups for index in range(group.size)]
        identities = [group.identity(index) for group, index in self.pods]
        names = [f"{each.hostname}.{each.subdomain}" for each in identities if each.subdomain]
        domain = rf"(\.{re.escape(gang.namespace)}(\.svc(\.cluster\.local)?)?)?"
        self._hosts = re.compile(rf"(?<![\w.-]){_any_of(names)}{domain}(?![\w.-])")
        # Held, so that no other connection takes it while pod 0 is away. On Linux, it can still listen.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self._port = self._reserved.getsockname()[1]
        if sys.platform != "linux":
            self._reserved.close()

    def prepare(self, number: int, scratch: Path) -> Invocation:
        """Lay out pod `number` in the empty directory `scratch`."""
        group, index = self.pods[number]
        pod = group.template["spec"]
        container = pod["containers"][0]
        if any(variable["name"] == contract.NETWORK for variable in container.get("env", ())):
            raise InputError("a fast network exists only in a cluster. Add --set network=pod, or drop its component.")
        if len(pod["containers"]) > 1 or pod.get("initContainers") or not container.get("command"):
            raise InputError("only a pod with one container, a `command` and no init container can run here.")
        env = resolve_env(group.template, group.identity(index), self._gang.namespace, self._storage)
        directories = mount_volumes(pod, env, self._storage, scratch)
        paths = re.compile(rf"(?<![^\s=:,;'\"]){_any_of(directories)}(?![^\s/:,;'\"])")

        def localize(text: str) -> str:
            return paths.sub(lambda found: str(directories[found[0]]), self._hosts.sub("127.0.0.1", text))

        command = [localize(expand(word, env)) for word in [*container["command"], *container.get("args", ())]]
        (home := scratch / "tmp").mkdir()
        (scratch / "termination-log").touch()
        env = {name: localize(value) for name, value in env.items()}
        local = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
            "HOME": str(home),
            "TMPDIR": str(home),
            contract.PORT: str(self._port),
            contract.HOLD_SECONDS: "0",  # there is no pod to enter
            **dict.fromkeys([contract.NOTIFY, contract.WEBHOOK_URL, contract.METRICS_PORT], ""),  # they are a cluster's
            contract.PROGRESS_SECONDS: str(self._progress_seconds),
            contract.TERMINATION_LOG: str(scratch / "termination-log"),
            # Otherwise gloo goes by this machine's name, which a laptop's network may not route.
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "CUDA_VISIBLE_DEVICES": self._gpus_of(number),
        }
        if _shares_gpus():  # NCCL refuses two ranks of one host on one GPU
            local |= {"NCCL_HOSTID": f"pod-{number}", "NCCL_SOCKET_IFNAME": "lo"}
        if container.get("args", [])[:1] == ["torchrun"] and not shutil.which("torchrun", path=local["PATH"]):
            raise InputError("a local run needs PyTorch beside torchgang. Add it with: pip install 'torchgang[train]'")
        inherited = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
        directory = Path(localize(container.get("workingDir", ".")))
        if not directory.is_dir():
            raise InputError(f"the working directory {directory} is in the image, and not on this machine.")
        return Invocation(command=command, env=inherited | env | local, directory=directory)

    def _gpus_of(self, number: int) -> str:
        """Each pod gets GPUs of its own. One that this machine lacks fails in the script, as a broken one would."""
        first = sum(gpus_of(group.container) for group, _ in self.pods[:number])
        allowed, limited = _allowed_gpus(), "CUDA_VISIBLE_DEVICES" in os.environ
        wanted = range(first, first + gpus_of(self.pods[number][0].container))
        return ",".join(allowed[gpu] if gpu < len(allowed) else "-1" if limited else str(gpu) for gpu in wanted)


def _allowed_gpus() -> list[str]:
    return [each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each]


def _shares_gpus() -> bool:
    return len(set(_allowed_gpus())) < len(_allowed_gpus())


def has_gpus() -> bool:
    """By the drivers of NVIDIA, AMD and WSL."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(
        Path(each).exists() for each in ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/kfd", "/dev/dxg")
    )


def _any_of(texts: Iterable[str]) -> str:
    """A pattern that prefers the longest, and with no texts matches nothing."""
    return "(?:" + ("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)") + ")"
