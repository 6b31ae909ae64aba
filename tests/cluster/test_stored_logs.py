"""Which of the logs on the volume are left to the kubelet."""

from unittest import mock

from tests.cluster.test_running import evidence_with
from torchgang.cluster.actions.logs import Logs
from torchgang.cluster.actions.stored_logs import _lives
from torchgang.cluster.model.pods import LivePod


def test_the_log_of_a_pod_that_is_not_yet_known_to_run_is_left_to_the_kubelet():
    manifest = {
        "metadata": {"name": "new", "creationTimestamp": "2026-01-02T03:04:05Z"},
        "spec": {"containers": [{"name": "trainer"}]},
        "status": {"phase": "Pending"},
    }
    assert _lives(LivePod(manifest=manifest, group="", index=1)) == [("20260102T030405", "9")]


def test_the_volume_gives_the_log_of_a_container_that_the_kubelet_has_removed():
    kept = "2026-01-01T00:00:01.000000000Z step 1\n"
    evidence = evidence_with({"p0": "unable to retrieve container logs for containerd://52", "p1": kept}, failed=True)
    stored = mock.Mock(**{"read.return_value": []})
    Logs(evidence.kubectl, evidence.revision).past(stored=stored)
    assert [pod.name for pod in stored.read.call_args.kwargs["apart_from"]] == ["p1"]
