"""What `results --no-checkpoints` takes for a checkpoint."""

import fnmatch
import json
import re
from collections.abc import Iterable

from torchgang.cluster.model.revisions import Revision
from torchgang_runtime import contract

_DIRECTORIES = (
    r"(checkpoints?|ckpts?)([-_]\d+)?",  # ours, Lightning's, Hugging Face's and torchtitan's
    r"global_step\d+",  # DeepSpeed's
    r"[^/]*\.ckpt",  # Lightning's, when sharded
)
_FILES = (
    r"[^/]*\.ckpt",
    r"[^/]*\.pth\.tar",  # timm's
    r"[^/]*(checkpoint|ckpt)[^/]*\.(pt|pth|bin|safetensors|index|data-\d+-of-\d+)",
)


def checkpoint_pattern(revisions: Iterable[Revision]) -> str:
    """For a path, which ends in a slash if it is a directory's. It includes what the revisions resume from."""
    rules = filter(None, (revision.variable(contract.RESUME) for revision in revisions))
    own = {_translate(json.loads(rule)["checkpoint"]) for rule in rules}
    return f"(.*/)?(({'|'.join(_DIRECTORIES)})/|{'|'.join([*_FILES, *own])})"


def _translate(glob: str) -> str:
    """fnmatch's `*` would cross directories."""

    def piece(found: re.Match[str]) -> str:
        wild = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        return wild.get(found[0]) or fnmatch.translate(found[0])[:-2]

    return re.sub(r"\*\*/?|\[[^/]+?\]|.", piece, glob.removeprefix("./").rstrip("/")) + "/?"
