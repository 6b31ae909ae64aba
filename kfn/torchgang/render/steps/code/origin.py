"""Whose code runs, and how it reaches the pods."""

from pathlib import PurePosixPath

from torchgang import package
from torchgang.kube.manifests import digest
from torchgang.render.draft import Draft, base_container, named


def set_code(draft: Draft) -> None:
    spec = draft.spec
    if spec.code and draft.ships_source:
        # Imported here: most of its cost is of no use to other runs.
        from torchgang.render.steps.code.source import ship_source

        draft.runs_our_trainer = False
        ship_source(draft, spec.code)
    elif _code_is_elsewhere(draft):
        draft.runs_our_trainer = False
        _drop_our_trainer(draft)
    elif (files := _listed_files(draft)) != _our_trainer():
        # The kustomization has put its own files into the `code` ConfigMap.
        draft.runs_our_trainer = False
        draft.code_digest = digest(files)
    if spec.working_dir is not None:
        _set_working_dir(draft, PurePosixPath(spec.working_dir))


def _code_is_elsewhere(draft: Draft) -> bool:
    spec = draft.spec
    if spec.code and (spec.code.include or spec.code.exclude):
        draft.refuse("code", "include and exclude choose among the files of code.dir.", "Set code.dir.")
    if spec.working_dir is not None:
        return True
    shipped = _listed_files(draft)
    if spec.code and spec.code.entrypoint:
        if PurePosixPath(spec.code.entrypoint).is_absolute():
            return True
        if not _has_own_image(draft) and spec.code.entrypoint not in shipped and "workingDir" not in draft.left_out:
            fix = "Set code.dir to its directory, or workingDir if it is in the image or on a volume."
            draft.refuse("code.entrypoint", f"Nothing brings {spec.code.entrypoint} into the pod.", fix)
    elif spec.command is None and not (spec.code and spec.code.module):
        return False
    if shipped and shipped != _our_trainer():
        return False
    # With an image of the user's, train.py is theirs.
    started = spec.command or [(spec.code and spec.code.entrypoint) or ""]
    return _has_own_image(draft) or not any(base_container()["args"][-1] in word.split() for word in started)


def _has_own_image(draft: Draft) -> bool:
    spec = draft.spec
    return spec.image is not None or (spec.groups is not None and all(group.image for group in spec.groups))


def _drop_our_trainer(draft: Draft) -> None:
    draft.remove(draft.with_role("code"))
    if "configMap" in (named(draft.pod["volumes"], "code") or {}):
        draft.use_empty_code_directory()
    if _has_own_image(draft) and draft.container.get("workingDir") == base_container()["workingDir"]:
        del draft.container["workingDir"]


def _set_working_dir(draft: Draft, directory: PurePosixPath) -> None:
    if directory.is_absolute():
        draft.container["workingDir"] = str(directory)
    elif not draft.ships_source and "code" not in draft.left_out:
        draft.refuse(
            "workingDir", f"{directory} is not an absolute path.", "Give its path in the pod, or use code.dir."
        )


def _listed_files(draft: Draft) -> dict[str, str]:
    return {
        name: content
        for config_map in draft.with_role("code")
        for name, content in (config_map.get("data", {}) | config_map.get("binaryData", {})).items()
    }


def _our_trainer() -> dict[str, str]:
    generator = named(package.read("trainer/kustomization.yaml")["configMapGenerator"], "code")
    assert generator is not None
    paths = [package.ROOT / "trainer" / name for name in generator["files"]]
    return {path.name: path.read_bytes().decode() for path in paths}
