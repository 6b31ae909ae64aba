"""Which of the logs on the volume are left to the kubelet."""

from torchgang.cluster.actions.stored_logs import _lives
from torchgang.cluster.model.pods import LivePod


def test_the_log_of_a_pod_that_is_not_yet_known_to_run_is_left_to_the_kubelet():
    manifest = {
        "metadata": {"name": "new", "creationTimestamp": "2026-01-02T03:04:05Z"},
        "spec": {"containers": [{"name": "trainer"}]},
        "status": {"phase": "Pending"},
    }
    assert _lives(LivePod(manifest=manifest, group="", index=1)) == [("20260102T030405", "9")]
