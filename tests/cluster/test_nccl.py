"""What `why` makes of NCCL's messages, and `status` of the network."""

import pytest

from tests.cluster.test_running import evidence_with
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.model.status import status_of
from torchgang_runtime import events
from torchgang_runtime.events import Cause, Event

FAILED = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:94, unhandled system error\n"


@pytest.mark.parametrize(
    ("warning", "fix"),
    [
        ("Failed to initialize any NET plugin", "NCCL_DEBUG=INFO"),
        ("network gIB not found", "NCCL_DEBUG=INFO"),
        ("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "LimitMEMLOCK"),
        ("Call to ibv_reg_mr failed with error Bad address", "nvidia-peermem"),
        ("Count not open libibverbs.so.1", "Use an image"),
        ("NET/IB : No device found", "device plugin"),
        ("NET/IB: Got completion from peer 10.0.0.2<4242> with status=IBV_WC_RETRY_EXC_ERR(12)", "one fabric"),
        ("Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)", "sharedMemory"),
    ],
)
def test_a_crash_in_nccl_is_explained_by_its_warning(warning, fix):
    answer = diagnose(evidence_with(f"pod:7:7 [0] NCCL WARN {warning}\n{FAILED}", failed=True))
    assert (answer.reason, answer.cause.count(warning)) == ("network", 1)
    assert fix in answer.fix


def test_nccls_lines_do_not_explain_another_crash():
    log = "NCCL INFO NET/IB : No device found.\nKeyError: 'label'\n"
    assert diagnose(evidence_with(log, failed=True)).reason == "crashed"


def test_a_healthy_run_on_tcp_is_told_so():
    answer = diagnose(evidence_with("pod:7:7 [0] NCCL INFO Using network Socket\n"))
    assert (answer.reason, "over TCP" in answer.fix) == ("healthy", True)


def test_the_launchers_word_is_enough_and_names_the_network():
    cause = Cause("crashed", f"rank 0 failed first: {FAILED}Failed to initialize any NET plugin")
    evidence = evidence_with(events.as_line(Event(1, "status", "training", generation=2, network="efa", cause=cause)))
    assert diagnose(evidence).reason == "network"
    assert status_of("default", evidence.revision, evidence.pods, evidence.event).network == "efa"
