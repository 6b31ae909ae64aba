"""Finds the Run that configures the function, and the directory that its paths start from."""

from pathlib import Path

from torchgang.errors import InputError
from torchgang.function.resource_list import ResourceList
from torchgang.kube.objects import annotations_of
from torchgang.programs import kustomize
from torchgang.run.document import Document, parse, read_document

_PATH_NOTES = ("internal.config.kubernetes.io/path", "config.kubernetes.io/path")
_KUSTOMIZE_NOTE = "kustomize.config.k8s.io/id"


def find_run(resources: ResourceList) -> tuple[Document, Path]:
    config = resources.config
    if config is None:
        raise InputError("The ResourceList has no functionConfig. List a Run under `transformers:`.")
    # Kustomize hands over a copy without file or lines, in which `010` has become 8. The file itself is better.
    if any(_KUSTOMIZE_NOTE in annotations_of(item) for item in resources.items):
        for path in _listed_files():
            try:
                document = read_document(path)
            except InputError:
                continue
            if _identity(document.value) == _identity(config):
                return document, path.parent

    notes = annotations_of(config) if isinstance(config.get("metadata"), dict) else {}
    path = Path(next((notes[key] for key in _PATH_NOTES if key in notes), "functionConfig"))
    document = parse(resources.config_text().encode(), str(path))
    document.lines.clear()
    return document, path.parent


def _listed_files() -> list[Path]:
    """The function starts in the directory of the kustomization that lists it."""
    listed = kustomize.settings_in(Path())
    entries = [*(listed.get("transformers") or ()), *(listed.get("generators") or ())]
    return [Path(entry) for entry in entries if "\n" not in entry]


def _identity(run: object) -> tuple[object, str] | None:
    if not isinstance(run, dict) or not isinstance(run.get("metadata"), dict):
        return None
    return run.get("kind"), str(run["metadata"].get("name"))
