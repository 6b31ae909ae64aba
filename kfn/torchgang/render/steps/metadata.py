"""The run's name, labels and annotations."""

import re

from torchgang.kube import manifests
from torchgang.kube.manifests import HASH_LENGTH, digest
from torchgang.kube.objects import annotations_of, labels_of
from torchgang.render.draft import Draft

MAX_LABEL = 63
KUSTOMIZE = "internal.config.kubernetes.io"
_BUILD_KEYS = re.compile(r"(.+\.)?config\.(kubernetes|k8s)\.io/|kubectl\.kubernetes\.io/last-applied")
# On a pod, a queue's label would have it queued by itself, and the Job controller's would be overwritten.
_FOR_THE_WORKLOAD = re.compile(r"(.+\.)?(x-k8s\.io|volcano\.sh|batch\.kubernetes\.io)/|(job-name|controller-uid)$")


def set_metadata(draft: Draft) -> None:
    metadata = draft.run.metadata
    draft.name = _run_name(draft)
    for section, wanted in (("labels", metadata.labels), ("annotations", metadata.annotations)):
        for key, value in wanted.items():
            if key.startswith("torchgang.dev/") and section == "labels":
                draft.document.report(("metadata", section, key), "These labels are torchgang's.", "Use another.")
            elif not _BUILD_KEYS.match(key):
                draft.job["metadata"].setdefault(section, {})[key] = value
                if section == "labels" and not _FOR_THE_WORKLOAD.match(key):
                    draft.template["metadata"]["labels"][key] = value


def _run_name(draft: Draft) -> str:
    name = draft.run.metadata.name
    # Kustomize notes each prefix and suffix that it has added, innermost first.
    notes = annotations_of(draft.job)
    prefix = "".join(reversed(notes.get(f"{KUSTOMIZE}/prefixes", "").split(",")))
    suffix = notes.get(f"{KUSTOMIZE}/suffixes", "").replace(",", "")
    own = shortened(f"{prefix}{name}{suffix}", MAX_LABEL)
    labels = labels_of(draft.job)
    if manifests.EXPERIMENT not in labels:
        return own
    # Our own output. If it has left kustomize since, only the label remembers the prefix.
    earlier = labels[manifests.RUN]
    if earlier != own and name not in earlier and len(earlier) < MAX_LABEL - 1:
        fix = "Give each Run its own kustomization."
        draft.document.report(("metadata", "name"), f"These objects already belong to the Run {earlier}.", fix)
    return earlier


def shortened(name: str, longest: int) -> str:
    """Names that differ stay different."""
    if len(name) <= longest:
        return name
    return f"{name[: longest - HASH_LENGTH - 1].replace('.', '-')}-{digest(name)}"
