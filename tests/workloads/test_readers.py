"""Each API's pods have the names and variables that its controller gives them. tests/controllers has the other APIs."""

import json

import pytest
import yaml

from tests.checks.support import edited
from torchgang.errors import InputError
from torchgang.kube.quantities import quantity, spell
from torchgang.kube.resources import pod_requests
from torchgang.workloads import read_gangs


def read(sample, *edits):
    (gang,) = read_gangs(yaml.safe_load_all(edited(sample, *edits)), uid="uid")
    return gang


@pytest.mark.parametrize(
    ("sample", "sizes", "hostname", "subdomain", "env"),
    [
        ("job", [4], "train-1", "peers", {"JOB_COMPLETION_INDEX": "1"}),
        ("statefulset", [2], "ring-1", "ring", {}),
        ("pytorchjob", [3], "pt-worker-1", None, {"PET_NNODES": "2:4", "PET_RDZV_ENDPOINT": "pt-worker-0:23456"}),
        ("tfjob", [1, 2], "tf-worker-1", None, {}),
        ("mpijob", [1, 2], "mpi-worker-1", "mpi", {"K_MPI_JOB_ROLE": "worker"}),
    ],
)
def test_the_second_pod_of_the_last_group(sample, sizes, hostname, subdomain, env):
    gang = read(sample)
    identity = gang.groups[-1].identity(1)
    assert ([group.size for group in gang.groups], identity.hostname, identity.subdomain) == (
        sizes,
        hostname,
        subdomain,
    )
    assert env.items() <= identity.env.items()
    assert gang.pod_labels.items() <= gang.groups[-1].labels(1).items()


def test_tf_config_lists_every_role():
    config = json.loads(read("tfjob").groups[1].identity(1).env["TF_CONFIG"])
    assert config["task"] == {"type": "worker", "index": 1}
    assert config["cluster"]["ps"] == ["tf-ps-0.default.svc:2222"]


def test_mpis_hostfile_has_each_workers_slots():
    assert read("mpijob").supplied[1]["data"] == {"hostfile": "mpi-worker-0.mpi slots=2\nmpi-worker-1.mpi slots=2\n"}


def test_a_trainjob_takes_its_command_to_the_runtime_or_stands_without_one():
    assert read("trainjob").groups[0].container["command"] == ["torchrun", "train.py"]
    alone = read("trainjob", ("runtimeRef: {name: torch}", "runtimeRef: {name: theirs}"))
    assert (alone.partial, alone.size) == (True, 2)


def test_each_controller_treats_a_failed_pod_in_its_own_way():
    verdicts = {
        name: (read(name).failure_policy(1, False), read(name).failure_policy(143, True))
        for name in ("job", "jobset", "tfjob")
    }
    assert verdicts == {"job": ("count", "ignore"), "jobset": ("count", "count"), "tfjob": ("fail", "ignore")}
    assert read("volcanojob").retries == 49


def test_a_size_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="Job train: parallelism is not a number"):
        read("job", ("parallelism: 4", "parallelism: four"))


def test_a_pods_requests_are_counted_as_the_scheduler_does():
    def asking(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": 64, "memory": "512Mi"}}, **more}

    total = pod_requests(
        {"containers": [asking("500m")], "initContainers": [asking(1, restartPolicy="Always"), asking("1.25")]}
    )
    assert [spell(*item) for item in total.items()] == ["1.5 CPUs", "1 GiB of memory"]


def test_quantities_are_read_as_kubernetes_reads_them():
    assert [quantity(each) for each in (2, "1500m", ".5Gi", "1e3", "1k", "1E")] == [2, 1.5, 2**29, 1000, 1000, 10**18]
    assert [quantity(each) for each in ("8GB", "1K", "1e3Mi", "-1", "", None, "\N{FULLWIDTH DIGIT ONE}")] == [None] * 7
