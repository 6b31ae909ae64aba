"""Signs that Argo CD or Flux applies an object."""

import re

from .objects import Object, annotations_of, labels_of

APPLICATION = ("argoproj.io", "Application")
KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
# Opting out of Flux's substitution is a precaution that any manifest may take.
_KEYS = {
    "Argo CD": re.compile(r"argocd\.argoproj\.io/"),
    "Flux": re.compile(r"(kustomize|helm)\.toolkit\.fluxcd\.io/(?!substitute)"),
}


def gitops_tool(manifest: Object) -> str | None:
    keys = [*labels_of(manifest), *annotations_of(manifest)]
    return next((tool for tool, pattern in _KEYS.items() if any(map(pattern.match, keys))), None)
