"""Which files of a run's code differ from those of its last revision."""

import base64
import contextlib
import io
import json
import tarfile
import zlib
from collections.abc import Sequence

from torchgang.cluster.model.revisions import Revision
from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube import manifests
from torchgang.kube.objects import Object, mappings, name_of, text, text_map
from torchgang.programs.kubectl import Kubectl
from torchgang.source.archive import Listing, digest_of_listing, listing_of, unpack
from torchgang.source.tree import SourceFile
from torchgang_runtime import contract

from .files import open_volume
from .helper_pod import output_of
from .submit import revisions_in

_MOST_NAMED = 8


def code_changes(
    kubectl: Kubectl,
    earlier: Revision,
    objects: Sequence[Object],
    large_code: list[list[SourceFile]],
    *,
    may_start_pod: bool,
) -> str:
    """Empty if none does, or if the earlier code cannot be had."""
    new = next(each for each in revisions_in(objects) if each.trial == earlier.trial)
    if _marks_of_code(new) == _marks_of_code(earlier):
        return ""
    with contextlib.suppress(InputError, ValueError, LookupError, EOFError, tarfile.TarError, zlib.error):
        sent = {digest_of_listing(listing): listing for listing in map(listing_of, large_code)}
        after = sent.get(new.variable(contract.SOURCE_DIGEST)) or _in_config_maps(new, objects)
        if not (digest := earlier.variable(contract.SOURCE_DIGEST)):
            selector = f"--selector={manifests.ROLE}=code,{manifests.RUN}={earlier.run}"
            return describe(_in_config_maps(earlier, kubectl.get("configmaps", selector)), after)
        if may_start_pod and not earlier.trains_elsewhere:
            with open_volume(kubectl, output_of(kubectl, earlier, None), None, writes=False) as files:
                stored = files.read(f"{earlier.run}/{contract.CODE_STORE}/{digest}.json")
            return describe(json.loads(stored)["files"], after)
    return ""


def describe(before: Listing, after: Listing) -> str:
    old, new = ({str(path): rest for path, *rest in listing} for listing in (before, after))
    changes = [
        f"{one_line(path, 100)} ({'removed' if path not in new else 'changed' if path in old else 'new'})"
        for path in sorted({*old, *new}, key=lambda path: (not path.endswith(".py"), path))
        if old.get(path) != new.get(path)
    ]
    more = len(changes) - _MOST_NAMED
    return ", ".join(changes[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def _config_maps_of(revision: Revision) -> list[str]:
    volumes = (each for _, group in revision.pod_groups[:1] for each in mappings(group.pod, "volumes"))
    source = next((each for each in volumes if each["name"] == "source"), {})
    return [text(each, "configMap", "name") for each in mappings(source, "projected", "sources")]


def _marks_of_code(revision: Revision) -> list[str]:
    return [revision.variable(contract.SOURCE_DIGEST), *_config_maps_of(revision)]


def _in_config_maps(revision: Revision, objects: Sequence[Object]) -> Listing:
    data = {name_of(each): text_map(each, "binaryData") for each in objects if manifests.role(dict(each)) == "code"}
    parts = (part for name in _config_maps_of(revision) for part in data[name].values())
    return listing_of(unpack(io.BytesIO(b"".join(map(base64.b64decode, parts)))))
