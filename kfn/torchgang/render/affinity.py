"""Selecting nodes by required affinity: terms are alternatives, and each term's expressions must all hold."""

from torchgang.kube.manifests import Manifest
from torchgang.kube.node_matching import terms_of
from torchgang.render.draft import base_pod, put

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def terms(pod: Manifest) -> list[Manifest]:
    required = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    found: list[Manifest] = required.setdefault("nodeSelectorTerms", [{}])
    return found


def require_label(pod: Manifest, key: str, values: list[str]) -> None:
    for term in terms(pod):
        put(term.setdefault("matchExpressions", []), {"key": key, "operator": "In", "values": list(values)}, "key")


def allowed_values(pod: Manifest, key: str) -> list[str]:
    """Empty if the pod does not select by this label."""
    wanted = (each for term in terms_of(pod) for each in term if (each["key"], each["operator"]) == (key, "In"))
    return list(dict.fromkeys(value for each in wanted for value in each["values"]))


def forget_label(pod: Manifest, key: str) -> None:
    for term in terms(pod):
        kept = [expression for expression in term.get("matchExpressions", []) if expression["key"] != key]
        # An empty term would match no node.
        term["matchExpressions"] = kept or terms(base_pod())[0]["matchExpressions"]


def forget_exclusion(pod: Manifest, value: str) -> None:
    """Drop the expressions that only keep the pod off nodes with this value."""
    for term in terms(pod):
        for each in term.get("matchExpressions", []):
            if (each["operator"], each.get("values")) == ("NotIn", [value]):
                forget_label(pod, each["key"])
                return


def require_any(pod: Manifest, alternatives: list[Manifest]) -> None:
    combined = []
    for term in terms(pod):
        own = term.get("matchExpressions", [])
        if any(all(wanted in own for wanted in other["matchExpressions"]) for other in alternatives):
            combined.append(term)
        else:
            combined += [term | {"matchExpressions": other["matchExpressions"] + own} for other in alternatives]
    terms(pod)[:] = combined
