"""Sends the user's source directory to the pods: in ConfigMaps or, if it is large, by the output volume."""

import base64
import contextlib
import os
import posixpath
import re
from copy import deepcopy
from functools import partial
from pathlib import Path

from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.programs import kustomize
from torchgang.render.draft import Draft, put
from torchgang.render.steps.code.entrypoint import check_entrypoint
from torchgang.render.steps.code.requirement_files import check_requirement_files
from torchgang.run.document import MAX_BYTES
from torchgang.run.model import Code
from torchgang.source.archive import content_digest, digest_of_listing, for_config_maps, listing_of
from torchgang.source.ignored import is_written_by_a_run
from torchgang.source.tree import SourceFile, TooLarge, read_tree
from torchgang_runtime import contract

LARGE_CODE = "large-code"  # the role of an object that is never applied: it tells a command what to send
_RUN_OR_ITS_OUTPUT = re.compile(
    rb"apiVersion\W+torchgang\.dev/|torchgang\.dev/role\W+(code|launcher)|" + manifests.WRITTEN_BY_RENDER.encode()
)
_WAYS_OUT = (
    "Leave files out with .gitignore or code.exclude, and keep data on the data PVC. Or put the code into the image "
    "or onto a volume, and set workingDir in place of code.dir."
)


def ship_source(draft: Draft, code: Code) -> None:
    assert code.dir is not None
    root = draft.directory / code.dir.replace("\\", "/")
    if not root.is_dir():
        draft.refuse("code.dir", f"There is no directory {root}.", "Give its path relative to the Run's file.")
        return
    try:
        tree = draft.once(f"tree {code}", lambda: read_tree(root, code.exclude, code.include, _is_no_code))
    except TooLarge as error:
        draft.refuse("code.dir", str(error), _WAYS_OUT)
        return
    except OSError as error:
        draft.refuse("code.dir", f"Cannot read {error.filename}: {error.strerror}.", "Add it to code.exclude.")
        return
    except (ValueError, re.error) as error:
        draft.refuse("code", f"{error}.", "Write the patterns of include and exclude as in .gitignore.")
        return
    check_requirement_files(draft, tree.files)
    for message, fix in tree.faults:
        draft.refuse("code.dir", message, fix)
    draft.source = draft.once(f"source {code}", lambda: {file.path: file.content for file in tree.files})
    if draft.spec.command is None and "command" not in draft.left_out:
        check_entrypoint(draft, code, tree.files, root)
    if draft.spec.working_dir is not None and not posixpath.isabs(draft.spec.working_dir):
        _work_in_subdirectory(draft, posixpath.normpath(draft.spec.working_dir), tree.files)
    digest = draft.once(f"digest {code}", lambda: digest_of_listing(listing_of(tree.files)))
    draft.code_digest = digest[: manifests.HASH_LENGTH]
    if parts := draft.once(f"parts {code}", lambda: for_config_maps(tree.files)):
        _mount(draft, parts)
        return
    draft.remove(draft.with_role("code"))
    draft.use_empty_code_directory()
    draft.set_env(contract.SOURCE_DIGEST, digest)
    if draft.request.sends_code:
        data = {"code": code.model_copy(update={"dir": str(root.resolve())}).model_dump_json(), "digest": digest}
        metadata = {"name": f"{LARGE_CODE}-{manifests.digest(data)}", "labels": {manifests.ROLE: LARGE_CODE}}
        draft.objects.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    else:
        fix = "`torchgang submit` sends it. By any other route, send it with `torchgang push`."
        draft.warn("code.dir", "The code is too large for the manifests, and travels by the output volume.", fix)


def read_large_code(note: Manifest) -> list[SourceFile]:
    files = _files_of(Path(), code := Code.model_validate_json(note["data"]["code"]))
    if files is None or digest_of_listing(listing_of(files)) != note["data"]["digest"]:
        raise InputError(f"a file of {code.dir} has changed while the run was rendered. Give the command again.")
    return files


def digest_of(directory: Path, code: Code | None) -> str | None:
    return None if (files := _files_of(directory, code)) is None else content_digest(files)


def _files_of(directory: Path, code: Code | None) -> list[SourceFile] | None:
    """None if there is no such directory, or it cannot be read."""
    with contextlib.suppress(TooLarge, OSError, ValueError, re.error):
        if code and code.dir is not None:
            return read_tree(directory / code.dir.replace("\\", "/"), code.exclude, code.include, _is_no_code).files
    return None


def _is_no_code(path: Path) -> bool:
    return is_written_by_a_run(path) or _describes_a_run(path)


def _describes_a_run(path: Path) -> bool:
    """With `dir: .` these would count as code, and asking for more memory would start a new experiment."""
    if path.name in kustomize.FILE_NAMES:
        return True
    if path.suffix not in manifests.FILE_SUFFIXES or not path.is_file():
        return False
    with contextlib.suppress(OSError):
        # `torchgang render run.yaml > out.yaml`, while that is still empty.
        if os.path.samestat(path.stat(), os.fstat(1)):
            return True
    with path.open("rb") as file:
        return bool(_RUN_OR_ITS_OUTPUT.search(file.read(MAX_BYTES).replace(b"\0", b"")))


def _work_in_subdirectory(draft: Draft, directory: str, files: list[SourceFile]) -> None:
    if directory != "." and not any(file.path.startswith(f"{directory}/") for file in files):
        draft.refuse("workingDir", f"code.dir has no files in {directory}.", "Name one of its directories.")
    # Not the container's workingDir: the runtime would create that as root, and nothing could be unpacked into it.
    draft.set_env(contract.WORKING_DIR, directory)


def _as_base64(part: bytes) -> str:
    return base64.b64encode(part).decode()


def _mount(draft: Draft, parts: list[bytes]) -> None:
    earlier = draft.with_role("code")
    model = (earlier or draft.with_role("launcher"))[0]
    config_maps = []
    for index, part in enumerate(parts):
        metadata = deepcopy(model["metadata"]) | {"name": f"{draft.name}-code-{draft.code_digest}-{index}"}
        metadata["labels"][manifests.ROLE] = "code"
        data = {f"source.tar.gz.{index:02}": draft.once(metadata["name"], partial(_as_base64, part))}
        config_maps.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data})
    position = draft.objects.index(model)
    draft.remove(earlier)
    draft.objects[position:position] = config_maps

    code_directory = draft.use_empty_code_directory()
    parts_directory = posixpath.join(posixpath.dirname(code_directory), "source")
    sources = [{"configMap": {"name": config_map["metadata"]["name"]}} for config_map in config_maps]
    put(draft.pod["volumes"], {"name": "source", "projected": {"sources": sources}})
    put(
        draft.container["volumeMounts"], {"name": "source", "mountPath": parts_directory, "readOnly": True}, "mountPath"
    )
    draft.set_env(contract.SOURCE_DIR, parts_directory)
