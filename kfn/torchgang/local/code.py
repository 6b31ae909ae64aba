"""Puts code that is too large for the manifests where local pods will find it."""

from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.objects import labels_of
from torchgang.source.archive import for_volume
from torchgang.source.tree import SourceFile
from torchgang_runtime import contract, volume

from .volumes import LocalStorage


def store_code(storage: LocalStorage, files: list[SourceFile]) -> None:
    run = next(labels_of(each)[manifests.RUN] for each in storage.objects if manifests.EXPERIMENT in labels_of(each))
    store = storage.volume_dirs.get("output", storage.output_dir) / run / contract.CODE_STORE
    try:
        store.mkdir(parents=True, exist_ok=True)
        for name, content in for_volume(files, volume.names_in(store)):
            volume.replace_file(store / name, content)
    except OSError as error:
        raise InputError(f"cannot write to {store}: {error.strerror}. Choose another with --output-dir.") from None
