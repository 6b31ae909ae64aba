"""Tells a part of an object, which is never applied as it stands, from a whole one."""

import re
from collections.abc import Iterator
from typing import Any

from torchgang.kube.objects import Object, dig, kind_of
from torchgang.workloads import APIS
from torchgang.workloads.trainjob import TRAIN_JOB, is_runtime

# kuttl's and Chainsaw's names for what a test expects to find.
_ASSERTIONS = re.compile(r"(^|/)(\d+-(assert|errors)|assert|errors?\.)[^/]*$|[-_]assert(ions?)?\.\w+$")
# Chainsaw's expressions, and the directives of a strategic merge patch.
_NO_FIELD = re.compile(r"[(~]|\$(patch|setElementOrder|retainKeys|deleteFromPrimitiveList)\b")
_SIGNS_OF_A_POD = {"image", "command", "args", "restartPolicy"}


def is_fragment(manifest: Object, file: str) -> bool:
    keys = set(keys_in(manifest))
    if _ASSERTIONS.search(file.replace("\\", "/")) or any(map(_NO_FIELD.match, keys)):
        return True
    if "status" in manifest and manifest.keys() <= {"apiVersion", "kind", "metadata", "status"}:
        return True
    if kind_of(manifest) == TRAIN_JOB:
        return dig(manifest, "spec", "runtimeRef") is None and not keys & {"runtimeRef", "image", "command"}
    if kind_of(manifest) in (*APIS, ("", "Pod"), ("apps", "Deployment")) or is_runtime(manifest):
        return not keys & ({"image"} if "patch" in file.rpartition("/")[2].lower() else _SIGNS_OF_A_POD)
    return False


def keys_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            yield from keys_in(item)
