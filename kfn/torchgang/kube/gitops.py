"""Signs that Argo CD or Flux applies an object."""

import re

from .objects import Object, annotations_of, labels_of

APPLICATION = ("argoproj.io", "Application")
KUSTOMIZATION = ("kustomize.toolkit.fluxcd.io", "Kustomization")
# By tool: the keys that it writes on what it applies, and all that speak to it.
_KEYS = {
    "Argo CD": (r"argocd\.argoproj\.io/(tracking-id|instance)$", r"argocd\.argoproj\.io/"),
    # Opting out of Flux's substitution is a precaution that any manifest may take.
    "Flux": (r"(kustomize|helm)\.toolkit\.fluxcd\.io/name$", r"(kustomize|helm)\.toolkit\.fluxcd\.io/(?!substitute)"),
}


def gitops_tool(*objects: Object, tracked: bool = False) -> str | None:
    """The tool that they are written for or, with `tracked`, that has applied them."""
    keys = [key for each in objects for key in (*labels_of(each), *annotations_of(each))]
    patterns = {tool: own if tracked else any_sign for tool, (own, any_sign) in _KEYS.items()}
    return next((tool for tool, pattern in patterns.items() if any(re.match(pattern, key) for key in keys)), None)
