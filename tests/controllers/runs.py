"""Runs that a test starts, steers and holds to an undisturbed run's weights."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cluster.user import User
from tests.function.runs import run_program, write_run
from tests.support import read_summary, wait_until
from torchgang.kube import manifests
from torchgang.kube.objects import kind_of
from torchgang.render import render_path

STEPS = 400
WORKLOADS = "trainjobs,jobsets,jobs.batch.volcano.sh,jobs.batch,podgroups"
RESERVED = {"key": "pool", "value": "reserved", "effect": "NoSchedule"}
SMALL = {"platform": "onprem", "gpu": {"count": 0}, "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}
APIS = {
    "job": {"api": "job"},
    "jobset": {"api": "jobset"},
    "volcanojob": {"api": "volcanojob"},
    "trainjob": {"api": "trainjob"},
    "shared-runtime": {
        "api": "trainjob",
        "trainJob": {"runtime": "ours", "runtimeKind": "TrainingRuntime", "createRuntime": True},
    },
    "stock-runtime": {"api": "trainjob", "trainJob": {"runtime": "torch-distributed"}},
}
# A flavor's tolerations clash only with a pod that has some of its own, as every pod with a GPU has.
TOLERANT = {"tolerations": [{"key": "other", "operator": "Exists"}]}
UNDER_KUEUE = [api for api in APIS if api != "volcanojob"]
GROUPS = {"groups": [{"name": "big", "processesPerNode": 2}, {"name": "none", "nodes": 0}, {"name": "small"}]}
# For a run that only has to be there: no torch, and the same files steer it.
IDLE = """
import os, pathlib, time
data, run = pathlib.Path(os.environ["TORCHGANG_DATA_DIR"]), os.environ["TORCHGANG_RUN"]
print("idling with", os.environ["TORCHGANG_SAVE_SECONDS"], "seconds to save")
while (data / f"hold-{run}").exists():
    if (data / f"crash-{run}").exists():
        raise ValueError("told to crash")
    time.sleep(0.2)
"""


def write_training(directory, metadata, **spec):
    shutil.copytree(Path(__file__).with_name("src"), directory / "src", dirs_exist_ok=True)
    own = {"code": {"dir": "src"}, "params": {"steps": STEPS}, "launcher": {"maxRestarts": 0}}
    return write_run(directory, metadata, **SMALL | own | spec)


class Run:
    """Held back until `release`. A crash is fatal, so that no restart can hide one."""

    def __init__(self, space, name="demo", *, idle=False, **spec):
        self.space, self.name, self.user = space, name, User(space)
        self.directory = space.lab.directory / "runs" / space.name / name
        self.spec = spec | ({"command": ["python3", "-u", "-c", IDLE]} if idle else {})
        (space.data / f"hold-{name}").touch()
        self.change()
        space.provide(manifests.dump(self.objects))

    def change(self, **spec):
        self.spec |= spec
        self.file = write_training(self.directory, {"name": self.name, "namespace": self.space.name}, **self.spec)
        self.objects = render_path(self.file)

    @property
    def workload(self):
        """As KIND.GROUP/NAME."""
        manifest = self.objects[-1]
        return f"{manifest['kind']}.{kind_of(manifest)[0]}/{manifest['metadata']['name']}"

    def submit(self, *flags):
        self.user("submit", self.file, *flags)
        return self

    def apply(self, *flags, check=True):
        return apply(self.space, self.objects, *flags, check=check)

    def release(self):
        (self.space.data / f"hold-{self.name}").unlink()

    def crash(self):
        (self.space.data / f"crash-{self.name}").touch()

    def why(self, reason, saying=""):
        return self.user.why(self.name, reason, saying)

    def status(self):
        return self.user.json("status", self.name)["runs"][-1]

    def reach(self, state):
        wait_until(lambda: self.status()["state"] == state, f"{self.name} to be {state}", pause=2)

    def pods(self):
        """Those that have neither ended nor been deleted, in the order of their ranks."""
        found = self.space.get("pods", f"--selector={manifests.RUN}={self.name}")
        there = [pod for pod in found if pod["status"]["phase"] in ("Pending", "Running")]
        there = [pod for pod in there if "deletionTimestamp" not in pod["metadata"]]
        return sorted(there, key=lambda pod: pod["spec"]["hostname"])

    def identities(self):
        """They change when a pod is replaced or a container restarted."""
        return [(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"]) for pod in self.pods()]

    def marks(self):
        """Each step that rank 0 has trained, with its generation."""
        lines = "".join(file.read_text() for file in self.space.output.glob(f"{self.name}/*/steps-of-rank-0"))
        return [tuple(map(int, line.split())) for line in lines.splitlines()]

    def trains(self, after=0):
        """Waits for a step in a later generation than `after`, and returns that generation."""
        return wait_until(
            lambda: max((generation for generation, _ in self.marks() if generation > after), default=0),
            f"{self.name} to train after generation {after}",
            seconds=180,
        )

    def ends_exactly(self, *, repeats=False):
        """Lets it finish: with an undisturbed run's weights, and each step trained once, unless it `repeats` some."""
        self.release()
        results = self.space.output / self.name
        wait_until(lambda: list(results.glob("*/summary.json")), f"{self.name} to finish", seconds=180)
        self.reach("Succeeded")
        summary = read_summary(results)
        assert summary["ranks"] == (3 if "groups" in self.spec else 2)
        assert summary == undisturbed(self.space.lab, summary["ranks"])
        steps = [step for _, step in self.marks()]
        assert (sorted(set(steps)) if repeats else steps) == list(range(STEPS))


def undisturbed(lab, ranks):
    def train():
        file = write_training(lab.directory / f"undisturbed-{ranks}", {"name": "calm"}, nodes=ranks)
        done = run_program("torchgang", "local", file, cwd=file.parent, text=True)
        assert done.returncode == 0, done.stderr
        return read_summary(file.parent / "output")

    return lab.once(f"weights-{ranks}", train)


def apply(space, objects, *flags, check=True):
    """The workloads go last, since a webhook learns of a new runtime only a moment after it is made."""
    words = ["kubectl", f"--namespace={space.name}", "apply", *flags, "--filename=-"]
    workloads = [each for each in objects if each["kind"] in ("Job", "JobSet", "TrainJob")]
    space.lab.run(*words, stdin=manifests.dump(each for each in objects if each not in workloads))
    return space.lab.run(*words, stdin=manifests.dump(workloads), check=check)


def patch(space, reference, change, *flags):
    space.kubectl("patch", reference, *flags, "--type=merge", "--patch", json.dumps(change))


def leftovers(space):
    """All that a run or its controllers have made, but for the PVCs."""
    kinds = f"{WORKLOADS},trainingruntimes,workloads.kueue.x-k8s.io,pods,services,networkpolicies,configmaps"
    return {f"{each['kind']}/{each['metadata']['name']}" for each in space.get(kinds)} - {"ConfigMap/kube-root-ca.crt"}


def in_ci(cases, *chosen):
    """Parameters of which .ci/run takes only some."""
    return [pytest.param(case, marks=[pytest.mark.ci] if case in chosen else []) for case in cases]
