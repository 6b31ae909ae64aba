"""Turns the finished Jobs into the workload that the Run's `api` names. One module for each API."""

from torchgang.kube import manifests
from torchgang.render.apis import job, jobset, trainjob, volcanojob
from torchgang.render.apis.common import Writer
from torchgang.render.draft import Draft

APIS: dict[str, Writer] = {"job": job.API, "jobset": jobset.API, "volcanojob": volcanojob.API, "trainjob": trainjob.API}


def check_api(draft: Draft) -> None:
    APIS[draft.spec.api].check(draft)


def convert(draft: Draft) -> None:
    if draft.is_plain_job:
        return
    written = APIS[draft.spec.api].write(draft)
    draft.remove([part.job for part in draft.parts])
    if draft.spec.api != "job":
        # Their controllers make the Service.
        draft.remove([manifest for manifest in draft.with_role("gang") if manifest["kind"] == "Service"])
    for workload in filter(manifests.is_workload, written):
        workload["metadata"].setdefault("annotations", {})[manifests.SOURCE] = draft.source_digest
    draft.objects += written
