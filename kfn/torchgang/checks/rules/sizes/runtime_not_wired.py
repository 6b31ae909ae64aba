"""A Kubeflow runtime applies a TrainJob's size, image, command and resources only to the replicatedJob whose Job
template has the label `trainer.kubeflow.org/trainjob-ancestor-step: trainer`. Without it they are silently skipped.
An error under the torch policy, and otherwise a warning. The MPI policy sizes the job `node` either way, so there only
a TrainJob that gives an image or a command is told."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context, Target
from torchgang.checks.rule import Fault
from torchgang.kube.objects import Object, mapping, mappings
from torchgang.workloads.trainjob import ANCESTOR, is_runtime, is_trainer, runtime_of

_FIX = f"Label the Job template, not the pod, `{ANCESTOR}: trainer`."
_JOBS = ("spec", "template", "spec", "replicatedJobs")


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    policy = mapping(manifest, "spec", "mlPolicy")
    if is_runtime(manifest) and _lacks_label(manifest) and "mpi" not in policy:
        message = "No replicatedJob is marked as the trainer, so a TrainJob's size, image and resources are ignored."
        yield Fault((manifest, (*_JOBS, 0, "template")), message, _FIX, proven="torch" in policy)


def check_gang(target: Target) -> Iterator[Fault]:
    runtime = runtime_of(target.gang.manifest, target.catalog)
    given = sorted(mapping(target.gang.manifest, "spec", "trainer").keys() & {"image", "command", "args"})
    if runtime and given and _lacks_label(runtime) and "mpi" in mapping(runtime, "spec", "mlPolicy"):
        message = f"No replicatedJob of the runtime is marked as the trainer, so this {given[0]} is ignored."
        yield Fault(target.at("spec", "trainer", given[0]), message, _FIX, proven=False)


def _lacks_label(runtime: Object) -> bool:
    jobs = mappings(runtime, *_JOBS)
    return bool(jobs) and not any(map(is_trainer, jobs))
