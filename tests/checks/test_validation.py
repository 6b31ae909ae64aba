import pytest

from tests.checks.job_edits import ACCEPTED, REFUSED, edited_job
from tests.checks.support import directory_from, edited, findings_in, rules
from torchgang.checks.engine import check_objects


def errors(edit):
    return {each.rule for each in check_objects([edited_job(edit)], "job").findings if each.severity == "error"}


def test_what_the_api_server_refuses_is_an_error():
    assert [edit for edit in REFUSED if not errors(edit) & {"api-server-refuses", "name-invalid"}] == []


def test_what_it_takes_is_none():
    assert [edit for edit in ACCEPTED if errors(edit)] == []


@pytest.mark.parametrize("value", ["${NAME}", "<your-name>", "YOUR-NAME", "{{ name }}", "%NAME%"])
def test_a_placeholder_is_never_refused(value):
    fields = ["metadata.name", "metadata.labels.a", "spec.template.spec.subdomain", "spec.template.spec.dnsPolicy"]
    assert errors([part for field in fields for part in (field, repr(value))]) == set()


MOUNT = "volumeMounts: [{name: data, mountPath: /data}], image:"
CLAIMS = "volumeClaimTemplates: [{metadata: {name: data}}]\n  replicas: 2"
POLICIES = "volumeClaimPolicies: [{templates: [{metadata: {name: data}}]}]\n  failurePolicy:"
BLOCK_MOUNT = "volumeMounts: [{name: data, mountPath: /data}]\n%simage:"
OWN_KEYS = "volumes: [{name: mpi-ssh-auth, secret: {secretName: a}}, "


@pytest.mark.parametrize(
    ("sample", "edits", "expected"),
    [
        ("pytorchjob", [("image:", MOUNT)], "api-server-refuses"),
        ("mpijob", [("image:", MOUNT)], "api-server-refuses"),
        ("mpijob", [("image:", MOUNT.replace("name: data", "name: ssh-auth"))], ""),
        ("volcanojob", [("image:", BLOCK_MOUNT % (" " * 14))], "api-server-refuses"),
        ("statefulset", [("image:", BLOCK_MOUNT % (" " * 10)), ("replicas: 2", CLAIMS)], ""),
        ("jobset", [("image:", BLOCK_MOUNT % (" " * 18)), ("failurePolicy:", POLICIES)], ""),
        ("trainjob", [("{torch: {}}", "{mpi: {}}"), ("[torchrun,", "[mpirun,"), ("volumes: [", OWN_KEYS)], ""),
        (
            "trainjob",
            [("{name: torch}\n  trainer", "{name: b}\n  trainer"), ("limits", "requests")],
            "api-server-refuses?",
        ),
        ("pytorchjob", [("Worker:", "Master:")], "webhook-refuses"),
        ("pytorchjob", [("Worker:", "worker:")], "webhook-refuses?"),
        ("pytorchjob", [("OnFailure", "onFailure")], "webhook-refuses"),
        ("pytorchjob", [("spec:", "spec:\n  nprocPerNode: 8")], "schema"),
        ("pytorchjob", [("spec:", "spec:\n  cleanPodPolicy: All")], "schema?"),
        ("pytorchjob", [("spec:", "spec:\n  nprocPerNodes: auto")], "schema"),
        ("pytorchjob", [("command:", "commands:")], "schema"),
        ("pytorchjob", [("name: pt", "name: 7b")], "name-invalid"),
        ("tfjob", [("name: tensorflow", "name: main")], "webhook-refuses"),
        ("mpijob", [("Launcher:", "Launcher:\n      replicas: 2")], "webhook-refuses"),
        ("mpijob", [("replicas: 2", "replicas: 2\n      restartPolicy: Always")], "webhook-refuses"),
        ("jobset", [("spec:", "spec:\n  fieldOfANewerRelease: 1")], "schema?"),
        ("jobset", [("schedulerName", "scheduler")], "schema gang-without-scheduler"),
    ],
)
def test_each_api_is_held_to_its_controller(tmp_path, sample, edits, expected):
    if expected.startswith("schema") and sample == "jobset":
        directory_from("TORCHGANG_CRDS")
    assert rules(findings_in(tmp_path, edited(sample, *edits))) == set(expected.split())
