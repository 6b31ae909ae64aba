"""One module for each workload API, which reads it as a gang of pods."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torchgang.errors import InputError
from torchgang.kube.catalog import Catalog, Kind
from torchgang.kube.objects import Object, Unreadable, kind_of, name_of

from . import job, jobset, mpijob, pytorchjob, statefulset, tfjob, trainjob, volcanojob
from .gang import Gang


@dataclass(frozen=True)
class Api:
    read: Callable[[Object, str, Catalog], Gang]
    resource: str  # as kubectl names it


APIS: dict[Kind, Api] = {
    ("batch", "Job"): Api(job.read, "jobs.batch"),
    ("apps", "StatefulSet"): Api(statefulset.read, "statefulsets.apps"),
    jobset.JOB_SET: Api(jobset.read, "jobsets.jobset.x-k8s.io"),
    ("batch.volcano.sh", "Job"): Api(volcanojob.read, "jobs.batch.volcano.sh"),
    trainjob.TRAIN_JOB: Api(trainjob.read, "trainjobs.trainer.kubeflow.org"),
    ("kubeflow.org", "PyTorchJob"): Api(pytorchjob.read, "pytorchjobs.kubeflow.org"),
    ("kubeflow.org", "TFJob"): Api(tfjob.read, "tfjobs.kubeflow.org"),
    ("kubeflow.org", "MPIJob"): Api(mpijob.read, "mpijobs.kubeflow.org"),
}


def read_gang(manifest: Object, catalog: Catalog, *, uid: str) -> Gang:
    """`uid` stands for the one that the API server would give the workload. May raise Unreadable."""
    return APIS[kind_of(manifest)].read(manifest, uid, catalog)


def read_gangs(objects: Iterable[Object], *, uid: str) -> list[Gang]:
    objects = list(objects)
    catalog, gangs = Catalog(objects), []
    for manifest in objects:
        try:
            gangs += [read_gang(manifest, catalog, uid=uid)] if kind_of(manifest) in APIS else []
        except Unreadable as reason:
            raise InputError(f"cannot read {manifest['kind']} {name_of(manifest)}: {reason}.") from None
    return gangs
