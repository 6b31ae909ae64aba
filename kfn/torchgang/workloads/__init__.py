"""One module for each workload API, with all that we know of it. `render.apis` has the writers."""

from collections.abc import Callable, Iterable

from torchgang.errors import InputError
from torchgang.kube.catalog import Catalog, Kind
from torchgang.kube.objects import Object, Unreadable, kind_of, name_of

from . import job, jobset, mpijob, pytorchjob, statefulset, tfjob, trainjob, volcanojob
from .api import WorkloadApi
from .gang import Gang

_MODULES = (job, statefulset, jobset, volcanojob, trainjob, pytorchjob, tfjob, mpijob)
APIS: dict[Kind, WorkloadApi] = {module.API.kind: module.API for module in _MODULES}
_READERS: dict[Kind, Callable[[Object, str, Catalog], Gang]] = {module.API.kind: module.read for module in _MODULES}


def read_gang(manifest: Object, catalog: Catalog, *, uid: str) -> Gang:
    """`uid` stands for the one that the API server would give the workload. May raise Unreadable."""
    return _READERS[kind_of(manifest)](manifest, uid, catalog)


def read_gangs(objects: Iterable[Object], *, uid: str) -> list[Gang]:
    objects = list(objects)
    catalog, gangs = Catalog(objects), []
    for manifest in objects:
        try:
            gangs += [read_gang(manifest, catalog, uid=uid)] if kind_of(manifest) in APIS else []
        except Unreadable as reason:
            raise InputError(f"cannot read {manifest['kind']} {name_of(manifest)}: {reason}.") from None
    return gangs
