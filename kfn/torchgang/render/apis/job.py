"""Several node groups as plain Jobs, one for each, behind one Service."""

from torchgang.kube import manifests
from torchgang.kube.manifests import VOLCANO_SIZE, Manifest
from torchgang.kube.objects import annotations_of
from torchgang.render.apis.common import Writer, join_one_pod_group, last_index, metadata, point_at_head
from torchgang.render.draft import Draft


def _check(draft: Draft) -> None:
    if draft.uses_kueue and len(draft.parts) > 1:
        message = "Kueue admits plain Jobs one by one, so some groups would hold their GPUs while the others wait."
        draft.refuse("kueue", message, "Use api: jobset or trainjob.")


def _write(draft: Draft) -> list[Manifest]:
    point_at_head(draft, f"-{draft.parts[0].group}-0")
    written = join_one_pod_group(draft)
    for part in draft.parts:
        own: Manifest = metadata(part) | {"name": f"{draft.revision}-{part.group}"}
        own["labels"][manifests.GROUP] = part.group
        if size := annotations_of(part.job).get(VOLCANO_SIZE):
            own.setdefault("annotations", {})[VOLCANO_SIZE] = size
        written.append(part.job | {"metadata": own})
    return written


API = Writer(
    write=_write,
    check=_check,
    longest_suffix=lambda part: f"-{part.group}-{last_index(part)}" if part.group else f"-{last_index(part)}",
    limits=[
        "Kubernetes doubles its wait before it replaces the same pod again, up to 10 minutes.",
        "With several groups, Kubernetes does not fail the other Jobs when it fails one. They end after "
        "`launcher.meetSeconds`.",
    ],
)
