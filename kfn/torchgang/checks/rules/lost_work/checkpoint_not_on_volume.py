"""A flag or variable puts checkpoints or results on the container's own disk or an emptyDir, so they go with the pod.
An error for checkpoints of a run that Kueue may evict; otherwise a warning, as for results on a read-only mount.
Nothing is said of a benchmark."""

import re
from collections.abc import Iterator
from itertools import pairwise

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import Pod
from torchgang.checks.model.queues import is_queued
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.objects import mappings
from torchgang_runtime import contract

_FLAG = re.compile(
    r"(?:--)?((?:\w+[-_.])*?(checkpoints?|ckpts?|snapshots?|save|output|out(?=[-_]dir)|default[-_]root)"
    r"(?:[-_.]?(?:dir|directory|path|file|filename|folder|root|save|output|prefix|location)){0,3})",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"load|resume|init|pretrain|restore|from|base|input|hf|tokenizer", re.IGNORECASE)
_UPLOADS = {
    "aws",
    "gsutil",
    "gcloud",
    "rclone",
    "azcopy",
    "az",
    "mc",
    "s5cmd",
    "cp",
    "mv",
    "rsync",
    "scp",
    "huggingface-cli",
    "hf",
}


def check_gang(target: Target) -> Iterator[Fault]:
    if target.gang.partial or target.is_benchmark:
        return
    for pod in target.firsts:
        is_script = pod.gpus and "train" in " ".join(pod.words) and not target.gang.api.never_ends
        if not (target.trains or is_script):
            continue
        if pod.group.role != "worker" or any(command.program in _UPLOADS for command in pod.commands[1:]):
            continue
        for name, path in _settings(pod):
            found = _FLAG.fullmatch(name) if len(name) < 80 else None
            if not found or _READ_ONLY.search(name) or not path.startswith("/") or not is_known(path):
                continue
            volume = pod.volume_at(path)
            if volume and volume[0].get("readOnly") is True and found[2].lower().startswith(("save", "out")):
                message, fix = f"{name} is {path}, which is mounted read-only.", "Remove readOnly from that mount."
                yield Fault(target.at_setting(pod, found[1]), message, fix, proven=False)
            elif volume is None or "emptyDir" in volume[1]:
                # A bare --checkpoint often names one to read, and a sidecar may carry an emptyDir's files away.
                saves = found[2].lower().startswith(("c", "sn")) and found[1].lower() != found[2].lower()
                yield Fault(
                    target.at_setting(pod, found[1]),
                    f"{name} is {path}, which is on {'an emptyDir' if volume else 'no volume'}. When the pod goes, "
                    "so does the work.",
                    "Mount a PersistentVolumeClaim there.",
                    proven=saves
                    and target.trains
                    and is_queued(target)
                    and len(mappings(pod.group.pod, "containers")) == 1
                    and not pod.supervised,
                )


def _settings(pod: Pod) -> Iterator[tuple[str, str]]:
    yield from (each for each in pod.env.items() if each[0] != contract.SNAPSHOT_DIR)
    for word, following in pairwise([*pod.words, ""]):
        name, has_value, value = word.partition("=")
        if has_value or name.startswith("--"):
            yield name, value if has_value else following
