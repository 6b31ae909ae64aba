"""What the launcher checks of a fast network before any worker starts."""

import resource
import shutil
from pathlib import Path

import pytest

from launcher import network
from tests.pods import Pods
from torchgang_gang.exits import Exit
from torchgang_runtime.log import Log
from torchgang_workers import gpus

NETWORK = {"TORCHGANG_NETWORK": "efa", "NCCL_NET": "Libfabric"}


def test_all_that_is_missing_is_named_and_no_worker_starts(tmp_path):
    lacking = {
        "TORCHGANG_NETWORK_DEVICES": f"/dev/null {tmp_path}/uverbs*",
        "TORCHGANG_NETWORK_LIBRARIES": "libc.so.6 libabsent.so.1",
        "TORCHGANG_NETWORK_PROFILE": tmp_path / "profile.sh",
    }
    with Pods(tmp_path, 1, ["touch", tmp_path / "started"], **NETWORK, **lacking) as pods:
        assert pods.start().wait() == [78]
    cause = pods[0].last_words.cause
    assert (cause.reason, pods[0].last_words.network, (tmp_path / "started").exists()) == ("network", "", False)
    for said in (f"There is no {tmp_path}/profile.sh", f"has no {tmp_path}/uverbs*", "has libabsent.so.1: see"):
        assert said in cause.message
    assert "/dev/null" not in cause.message


def test_the_workers_get_the_profiles_variables_and_its_libraries(tmp_path):
    maps = Path("/proc/self/maps").read_text().split()
    shutil.copy(next(path for path in maps if "/libm.so" in path or "/libm-" in path), tmp_path / "libnccl-net.so")
    (tmp_path / "profile.sh").write_text(
        f"echo hello\nexport NCCL_NET=Socket NCCL_TUNED='a=b\nc' LD_LIBRARY_PATH={tmp_path}:$LD_LIBRARY_PATH\n"
    )
    given = {"TORCHGANG_NETWORK_PROFILE": tmp_path / "profile.sh", "TORCHGANG_NETWORK_LIBRARIES": "libnccl-net.so"}
    given |= {"LD_LIBRARY_PATH": "/image", "TORCHGANG_LIBRARY_PATH": "/driver"}
    command = ["sh", "-c", 'printf %s "$NCCL_NET $NCCL_TUNED $LD_LIBRARY_PATH" > "$0"', tmp_path / "seen"]
    with Pods(tmp_path, 1, command, **NETWORK, **given) as pods:
        assert pods.start().wait() == [0]
    assert (tmp_path / "seen").read_text() == f"Libfabric a=b\nc {tmp_path}:/image:/driver"
    assert {event.network for event in pods[0].events if event.generation} == {"efa"}


@pytest.mark.parametrize(
    ("most", "is_capable", "passes"),
    [(8 << 20, False, False), (8 << 20, True, True), (1 << 30, False, True), (resource.RLIM_INFINITY, False, True)],
)
def test_the_memlock_limit_is_raised_as_far_as_it_goes(monkeypatch, most, is_capable, passes):
    limits = [(65536, most)]
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: limits.append(new))
    monkeypatch.setattr(network, "_may_lock_any_amount", lambda: is_capable)
    env = NETWORK | {"TORCHGANG_NETWORK_MEMLOCK_MIB": "1024"}
    if passes:
        network.prepare_network(env, Log())
    else:
        with pytest.raises(Exit, match=r"memlock limit is 8192 KiB.*LimitMEMLOCK=infinity"):
            network.prepare_network(env, Log())
    assert limits[-1] == (most, most)


@pytest.mark.parametrize("patched", [{}, {"NCCL_NET": ""}, {"NCCL_NET": "Socket"}])
def test_a_patch_that_allows_tcp_again_is_refused(patched):
    with pytest.raises(Exit, match="NCCL_NET lets NCCL use TCP"):
        network.prepare_network({"TORCHGANG_NETWORK": "efa", **patched}, Log())


@pytest.mark.parametrize(("own", "whole"), [({}, "/a:/b"), ({"LD_LIBRARY_PATH": "/c:/b:"}, "/c:/b:/a")])
def test_the_drivers_libraries_go_after_the_images(own, whole):
    gpus.add_driver_libraries(env := own | {"TORCHGANG_LIBRARY_PATH": "/a:/b"})
    assert env["LD_LIBRARY_PATH"] == whole
