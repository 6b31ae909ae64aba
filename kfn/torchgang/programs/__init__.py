"""The programs that we run, kustomize and kubectl, and where to find them."""

import os
import shutil
import sysconfig

from torchgang import package

# By program: what to get, its names in winget and conda-forge, and its makers' instructions.
_SOURCES = {
    "kustomize": ("kustomize 5", "Kubernetes.kustomize", "kustomize", "kubectl.docs.kubernetes.io/installation"),
    "kubectl": ("kubectl", "Kubernetes.kubectl", "kubernetes-client", "kubernetes.io/docs/tasks/tools"),
}


def search_path() -> str:
    """Our own scripts come first, so that `torchgang-fn` is this very version, with or without an active venv."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path(), str(package.ROOT / ".tools/bin")])


def find(name: str) -> str | None:
    return shutil.which(name, path=search_path())


def how_to_install(name: str) -> str:
    wanted, winget, conda, page = _SOURCES[name]
    return (
        f"Install {wanted} with `brew install {name}`, `winget install {winget}` or "
        f"`conda install -c conda-forge {conda}`, or see https://{page}."
    )
