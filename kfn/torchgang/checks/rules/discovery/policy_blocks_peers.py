"""A NetworkPolicy selects the pods, and none lets them reach each other on every port. NCCL and gloo connect on ports
that are chosen at random. A warning, as the cluster may have another policy, or enforce none."""

from collections.abc import Iterator, Mapping

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.limits import beside
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.catalog import POLICY
from torchgang.kube.node_matching import satisfies
from torchgang.kube.objects import Object, integer, mapping, mappings, name_of, text, text_map, texts

_EPHEMERAL = (32768, 60999)  # Linux's default


def check_gang(target: Target) -> Iterator[Fault]:
    groups = [group for group in target.groups if group.role == "worker" and not group.pod.get("hostNetwork")]
    if target.gang.partial or not target.needs_its_peers or sum(group.size for group in groups) < 2:
        return
    labels = groups[0].labels(0)
    policies = [each for each in beside(target, POLICY) if _selects(mapping(each, "spec", "podSelector"), labels)]
    for direction, side in (("ingress", "from"), ("egress", "to")):
        limiting = [each for each in policies if direction.title() in _types(each)]
        rules = (rule for each in limiting for rule in mappings(each, "spec", direction))
        if limiting and not any(_has_all_ports(rule) and _has_peers(rule, side, labels) for rule in rules):
            yield Fault(
                (limiting[0], ("spec", direction)),
                f"The NetworkPolicy {listed(map(name_of, limiting[:3]))} allows no {direction} among the pods of "
                f"{target.gang.name} on the random ports of NCCL and gloo, so they hang as they connect.",
                f"Add an {direction} rule {side} these pods, with no `ports`.",
                proven=False,
            )


def _types(policy: Object) -> list[str]:
    return texts(policy, "spec", "policyTypes") or ["Ingress", *["Egress"] * bool(mappings(policy, "spec", "egress"))]


def _selects(selector: Object, labels: Mapping[str, str], *, if_unknown: bool = False) -> bool:
    terms = [
        {"key": key, "operator": "In", "values": [value]} for key, value in text_map(selector, "matchLabels").items()
    ]
    return all(
        satisfies({"metadata": {"labels": dict(labels)}}, term)
        if all(map(is_known, [labels.get(text(term, "key"), ""), text(term, "key"), *texts(term, "values")]))
        else if_unknown
        for term in (*terms, *mappings(selector, "matchExpressions"))
    )


def _has_peers(rule: Object, side: str, labels: Mapping[str, str]) -> bool:
    """A block of addresses or a choice of namespaces may include them."""
    peers = mappings(rule, side)
    return not peers or any(_selects(mapping(each, "podSelector"), labels, if_unknown=True) for each in peers)


def _has_all_ports(rule: Object) -> bool:
    def is_wide(port: Object) -> bool:
        first, last = integer(port, "port") or 0, integer(port, "endPort") or 0
        return "port" not in port or (first <= _EPHEMERAL[0] and last >= _EPHEMERAL[1])

    ports = mappings(rule, "ports")
    return not ports or any(is_wide(each) for each in ports if text(each, "protocol") in ("", "TCP"))
