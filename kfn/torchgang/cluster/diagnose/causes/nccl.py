"""NCCL's own messages. PyTorch's error says only that NCCL has failed, and the cause is in a line beside it."""

import re
from collections.abc import Iterable

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import one_line
from torchgang_runtime.events import Reason

_LOGS_READ = 8
_LIBRARIES = "Use an image with the network's libraries: see docs/network.md."
# The first that matches counts, so causes come before what follows from them.
_MESSAGES = (
    (
        r"Call to ibv_(reg_\w*mr\w*|create_[cq][qp]) failed with error Cannot allocate memory",
        "The memlock limit is too low. Have the nodes' container runtime lift it, with LimitMEMLOCK=infinity.",
    ),
    (
        r"Call to ibv_reg_\w*mr\w* failed with error (Bad address|Invalid argument)",
        "The network cannot reach the GPUs' memory. Have the nodes load nvidia-peermem, or use the open GPU driver.",
    ),
    (r"(Coul[dt]|Count|Failed to)( not)? open libibverbs\S*", _LIBRARIES),
    (
        r"NET/IB : No device found|No eligible providers were found",
        "The pod has no such device. See that the device plugin runs, and that the pod asks for its resource.",
    ),
    (
        r"NET/IB.{0,40}Got completion (from peer|with error).*|Call to ibv_modify_qp failed.*",
        "A peer does not answer over RDMA. Unless its pod was lost, see that all nodes are on one fabric.",
    ),
    (
        r"NET/OFI.*(Unresponsive receiver|Unreachable remote).*",
        "A peer does not answer over EFA. Unless its pod was lost, see to the nodes' zone and security group.",
    ),
    (
        r"Failed to initialize any NET plugin|network \S+ not found",
        "NCCL cannot use the network that NCCL_NET names. With NCCL_DEBUG=INFO in env, it says why.",
    ),
    (
        r"collective operation timeout.*",
        "This rank only waited: another did not join the collective. The log's last stacks name that one.",
    ),
    (
        r"Duplicate GPU detected.*",
        "Two ranks use one GPU. Call torch.cuda.set_device(LOCAL_RANK) before the first collective.",
    ),
    (
        r"Cuda failure .{0,40}cuMemHost.*|cuMemCreate.{0,80}(NUMA|invalid argument).*",
        "NCCL 2.24 to 2.26 needs calls that the pod's seccomp profile forbids. Set NCCL_CUMEM_HOST_ENABLE=0 in env.",
    ),
    (r"no socket interface found", "NCCL_SOCKET_IFNAME names no interface of the pod. Remove it, or correct it."),
    (
        r"Error while (creating|attaching to) shared memory segment.*",
        "/dev/shm is too small. Raise sharedMemory, and submit it {again}.",
    ),
)


def explain(cause: str, lines: Iterable[str], again: str) -> Diagnosis | None:
    said = "\n".join(lines)
    for pattern, fix in _MESSAGES:
        if found := re.search(pattern, said):
            quoted = one_line(found[0], 250)
            cause = cause if quoted in cause else f"{cause} NCCL says: {quoted}."
            return Diagnosis(Reason.NETWORK, cause, fix.format(again=again))
    return None


def from_logs(evidence: Evidence, cause: str) -> Diagnosis | None:
    """Only if NCCL is what crashed: its warnings of an earlier generation explain nothing."""
    if not re.search(r"NCCL|DistBackendError|SIGABRT", cause):
        return None
    logs = (evidence.log(pod).tail for pod in evidence.latest[:_LOGS_READ] if pod.has_log)
    return explain(cause, (line for log in logs for line in log), evidence.again)


def note_on_tcp(evidence: Evidence) -> str:
    """NCCL says this only with NCCL_DEBUG=INFO. On one node it is harmless."""
    pods = [pod for pod in evidence.latest if pod.is_active]
    if len(pods) > 1 and any("NCCL INFO Using network Socket" in line for line in evidence.log(pods[0]).tail):
        return "NCCL joins the nodes over TCP. If they have a faster network, see docs/network.md."
    return ""
