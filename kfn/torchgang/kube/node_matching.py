"""Whether a pod may go on a node, as the scheduler decides it."""

from torchgang.kube.objects import Object, integer, labels_of, mappings, name_of, text, text_map, texts

_REQUIRED = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")


def terms_of(pod: Object) -> list[list[Object]]:
    """Alternatives, each a list of requirements."""
    fixed: list[Object] = [
        {"key": key, "operator": "In", "values": [value]} for key, value in text_map(pod, "nodeSelector").items()
    ]
    terms = mappings(pod, *_REQUIRED) or [{}]
    return [[*fixed, *mappings(term, "matchExpressions"), *mappings(term, "matchFields")] for term in terms]


def satisfies(node: Object, requirement: Object) -> bool:
    value = (labels_of(node) | {"metadata.name": name_of(node)}).get(text(requirement, "key"))
    operator, values = text(requirement, "operator"), texts(requirement, "values")
    if operator in ("Gt", "Lt"):
        own, bound = integer(value), integer(values, 0)
        return own is not None and bound is not None and (own > bound if operator == "Gt" else own < bound)
    holds = value in values if operator in ("In", "NotIn") else value is not None
    return holds == (operator in ("In", "Exists"))


def matches(node: Object, pod: Object) -> bool:
    return any(all(satisfies(node, requirement) for requirement in term) for term in terms_of(pod))


def spelled(requirement: Object) -> str:
    key, operator, values = text(requirement, "key"), text(requirement, "operator"), texts(requirement, "values")
    return (
        f"{key}={' or '.join(values[:4])}" if operator == "In" else f"{key} {operator} {', '.join(values[:4])}".strip()
    )


def barring_taints(node: Object, pod: Object) -> list[Object]:
    def tolerates(toleration: Object, taint: Object) -> bool:
        fits = all(text(toleration, part) in ("", text(taint, part)) for part in ("key", "effect"))
        return fits and (text(toleration, "operator") == "Exists" or text(toleration, "value") == text(taint, "value"))

    taints = (taint for taint in mappings(node, "spec", "taints") if text(taint, "effect") != "PreferNoSchedule")
    return [taint for taint in taints if not any(tolerates(each, taint) for each in mappings(pod, "tolerations"))]
