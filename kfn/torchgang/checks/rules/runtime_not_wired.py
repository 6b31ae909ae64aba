"""A Kubeflow runtime applies a TrainJob's size, image, command and resources only to the replicatedJob whose Job
template has the label `trainer.kubeflow.org/trainjob-ancestor-step: trainer`. Without it they are silently skipped."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.rule import Fault
from torchgang.kube.objects import Object, mapping, mappings
from torchgang.workloads.trainjob import ANCESTOR, is_runtime, is_trainer


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    if not is_runtime(manifest):
        return
    jobs = mappings(manifest, "spec", "template", "spec", "replicatedJobs")
    if jobs and not any(map(is_trainer, jobs)):
        yield Fault(
            (manifest, ("spec", "template", "spec", "replicatedJobs", 0, "template")),
            "No replicatedJob is marked as the trainer, so a TrainJob's size, image and resources are ignored.",
            f"Label the Job template, not the pod, `{ANCESTOR}: trainer`.",
            proven=bool(mapping(manifest, "spec", "mlPolicy")),
        )
