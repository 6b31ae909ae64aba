"""Sees, before any worker starts, that this pod has all that its fast network needs."""

from __future__ import annotations

import os
import re
import resource
import subprocess
import sys
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from torchgang_gang.exits import Exit
from torchgang_runtime import contract
from torchgang_runtime.events import Reason
from torchgang_runtime.log import Log

_SECONDS = 60
_CAP_IPC_LOCK = 14
_NOT_FOUND = re.compile(r"(\S+): cannot open shared object file")
# PyTorch loads its own copies of these before NCCL opens a plugin.
_FROM_PYTORCH = ("libcudart.", "libnccl.")

Variables = MutableMapping[str, str]


def prepare_network(env: Variables, log: Log) -> None:
    if not (name := env.get(contract.NETWORK)):
        return
    # The profile comes first, as it may say where the libraries are.
    faults = [*_read_profile(env), *_check_devices(env), *_check_libraries(env), *_check_memlock(env)]
    if env.get("NCCL_NET", "").lower() in ("", "socket"):
        faults.append("NCCL_NET lets NCCL use TCP: undo the patch or the variable that has changed it.")
    if faults:
        node = env.get(contract.NODE_NAME, os.uname().nodename)
        raise Exit(f"the network {name} cannot be used on node {node}. {' '.join(faults)}", reason=Reason.NETWORK)
    log.status = log.status._replace(network=name)
    log.say(f"network: {name}, and NCCL may use only {env['NCCL_NET']}")


def _read_profile(env: Variables) -> Iterator[str]:
    """The cloud's script sets NCCL's variables anew in each release. What the pod has set itself stays."""
    if not (profile := env.get(contract.NETWORK_PROFILE)):
        return
    if not Path(profile).is_file():
        yield f"There is no {profile}: see that the network's installer runs on the node."
        return
    done = _run(["bash", "-c", '. "$0" >&2; exec env -0', profile], env)
    if done.returncode or not done.stdout:
        yield f"{profile} has failed: {' '.join(done.stderr.split())[-300:]}."
    for name, _, value in (entry.partition("=") for entry in done.stdout.split("\0") if entry):
        if name == "LD_LIBRARY_PATH" or name not in (*env, "_", "SHLVL", "PWD"):
            env[name] = value


def _check_devices(env: Variables) -> Iterator[str]:
    for pattern in env.get(contract.NETWORK_DEVICES, "").split():
        found = list(Path("/").glob(pattern.lstrip("/")))
        if not found:
            yield f"The pod has no {pattern}: see to the node's network interfaces and their device plugin."
        elif closed := [path for path in found if path.is_char_device() and not os.access(path, os.R_OK | os.W_OK)]:
            yield f"The uid {os.getuid()} may not open {closed[0]}: add its group to supplementalGroups."


def _check_libraries(env: Variables) -> Iterator[str]:
    """In a new process, since the loader reads LD_LIBRARY_PATH only at the start."""
    missing = []
    for library in env.get(contract.NETWORK_LIBRARIES, "").split():
        done = _run([sys.executable, "-I", "-S", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library], env)
        if "not found (required by" in done.stderr:
            yield f"The image is too old for {library}: {done.stderr.strip().rpartition('OSError: ')[2]}."
        # It may be one that this library needs in turn.
        missing += [name for name in _NOT_FOUND.findall(done.stderr) if not name.startswith(_FROM_PYTORCH)]
    if missing:
        yield f"Neither the image nor LD_LIBRARY_PATH has {' or '.join(dict.fromkeys(missing))}: see docs/network.md."


def _check_memlock(env: Variables) -> Iterator[str]:
    if not (least := env.get(contract.NETWORK_MEMLOCK_MIB)):
        return
    if not least.isdecimal():
        yield f"{contract.NETWORK_MEMLOCK_MIB} is {least!r}, and must be a whole number."
        return
    _, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
    if most != resource.RLIM_INFINITY and most < int(least) << 20 and not _may_lock_any_amount():
        yield (
            f"The memlock limit is {most >> 10} KiB, and RDMA needs {least} MiB: give the nodes' container runtime "
            "LimitMEMLOCK=infinity, or run as root with the capability IPC_LOCK."
        )


def _may_lock_any_amount() -> bool:
    """A capability that the pod adds is in effect only for root."""
    effective = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    return bool(effective and int(effective[1], 16) >> _CAP_IPC_LOCK & 1)


def _run(command: list[str], env: Variables) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="surrogateescape", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Exit(f"the network cannot be checked: {error}", reason=Reason.NETWORK) from None
