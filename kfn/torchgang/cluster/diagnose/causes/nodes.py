"""Pods that fit on no node: worked out from the nodes or, without the right to read them, from the scheduler's
words."""

import re
from collections.abc import Callable
from fractions import Fraction

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.pods import LivePod
from torchgang.format import counted, one_line
from torchgang.kube import node_matching
from torchgang.kube.objects import Object, condition, labels_of, mapping, name_of, text
from torchgang.kube.quantities import GPU_RESOURCES, figure, spell
from torchgang.kube.resources import Amounts, amounts, pod_requests

from . import autoscaler
from .backoff import disruption_of, lost_earlier

UNFINISHED = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
_SMALLER = "Ask for less in each pod, or add larger nodes."
_TOLERATE = "Add a toleration for it, or choose other nodes."
_SELECT = "Correct the selector or the GPU type, or add such nodes."

Occupants = Callable[[], list[Object] | None]


def explain(evidence: Evidence) -> Diagnosis | None:
    refused = [
        (pod, said) for pod in evidence.unplaced if (said := condition(pod.manifest, "PodScheduled", status="False"))
    ]
    if not refused:
        return None
    # Volcano blames the whole gang, and gives the reason on only some of its pods.
    pod, verdict = next((each for each in refused if "nodes are" in text(each[1], "message")), refused[0])
    scaler = autoscaler.verdict_on(evidence, [pod for pod, _ in refused])
    if scaler and scaler.is_adding:
        return autoscaler.scaling_up(scaler)
    if node := text(pod.manifest, "status", "nominatedNodeName"):
        return Diagnosis("starting", f"Pod {pod.label} waits for pods of lower priority to leave {node}.")
    found = from_nodes(evidence) or _from_message(pod, text(verdict, "message"))
    if scaler:
        found = autoscaler.with_refusal(found, scaler)
    if lost := next(filter(None, (disruption_of(evidence, each) for each in evidence.pods)), None) or lost_earlier(
        evidence, pod
    ):
        return Diagnosis(
            "preempted", f"{lost}. {found.cause}", "It resumes when there is room. A higher priority class protects it."
        )
    return found


def from_nodes(evidence: Evidence) -> Diagnosis | None:
    """Also for a gang whose pods are not made until they fit."""
    if (nodes := evidence.get("nodes")) is None:
        return None
    if evidence.pods:
        pods = [pod.spec for pod in evidence.pods if pod.is_active]
    else:
        pods = [group.pod for gang in evidence.revision.gangs for group in gang.groups for _ in range(group.at_once)]
    # An elastic run that cannot train yet waits only for its minimum.
    if evidence.revision.is_elastic and evidence.state != "Running":
        pods = sorted(pods, key=lambda pod: not text(pod, "nodeName"))[: evidence.revision.minimum]
    return among_nodes(pods, nodes, lambda: evidence.get("pods", "--all-namespaces", UNFINISHED))


def among_nodes(pods: list[Object], nodes: list[Object], occupants: Occupants = lambda: None) -> Diagnosis | None:
    """Without their occupants, it finds only what would hold on empty nodes too."""
    waiting = {_needs(pod): pod for pod in pods if not text(pod, "nodeName")}
    answers = (_for_pod(occupants, pod, pods, nodes) for pod in waiting.values())
    return next(filter(None, answers), None) or _all_together(pods, nodes)


def _needs(pod: Object) -> str:
    """The same for the pods that fit the same nodes."""
    return str([sorted(pod_requests(pod).items()), node_matching.terms_of(pod), pod.get("tolerations")])


def _all_together(pods: list[Object], nodes: list[Object]) -> Diagnosis | None:
    """Groups of unequal pods may each fit alone."""
    matching = [node for node in nodes if any(node_matching.matches(node, pod) for pod in pods)]
    requests = list(map(pod_requests, pods))
    for name in sorted(
        {name for each in requests for name in each}, key=lambda name: (name not in GPU_RESOURCES, name)
    ):
        needed = sum((each.get(name, 0) for each in requests), Fraction())
        if needed > (total := sum((_capacity(node).get(name, 0) for node in matching), Fraction())):
            cause = (
                f"The run's {counted(len(pods), 'pod')} need {spell(name, needed)}, "
                f"and the {counted(len(matching), 'matching node')} have {figure(name, total)}."
            )
            return Diagnosis("too-few-nodes", cause, "Use fewer pods, or add nodes.")
    return None


def _for_pod(occupants: Occupants, pod: Object, pods: list[Object], nodes: list[Object]) -> Diagnosis | None:
    matching = [node for node in nodes if node_matching.matches(node, pod)]
    if not nodes:
        return Diagnosis("no-nodes", "The cluster has no nodes.", "Add some.")
    if not matching:
        term = node_matching.terms_of(pod)[0]
        unmet = [each for each in term if not any(node_matching.satisfies(node, each) for node in nodes)] or term
        offered = sorted({labels_of(node).get(text(unmet[0], "key"), "") for node in nodes} - {""})
        cause = f"None of the {counted(len(nodes), 'node')} has {' and '.join(map(node_matching.spelled, unmet))}"
        return Diagnosis(
            "node-selector", cause + (f"; they have {', '.join(offered[:6])}." if offered else "."), _SELECT
        )
    wanted = dict(sorted(pod_requests(pod).items(), key=lambda item: item[0] not in GPU_RESOURCES))
    for name, amount in wanted.items():
        if amount > (largest := max(_capacity(node).get(name, Fraction()) for node in matching)):
            cause = f"Each pod needs {spell(name, amount)}, and the largest matching node has {figure(name, largest)}."
            fix = _SMALLER if largest else "Add such nodes, or see that their device plugin runs."
            return Diagnosis("node-too-small", cause, fix)
    large = [
        node for node in matching if all(_capacity(node).get(name, 0) >= amount for name, amount in wanted.items())
    ]
    usable = [node for node in large if not node_matching.barring_taints(node, pod)]
    if large and not usable:
        taint = node_matching.barring_taints(large[0], pod)[0]
        if text(taint, "key").startswith("node.kubernetes.io/"):
            cause = (
                f"All {counted(len(large), 'matching node')} are out of service "
                f"({text(taint, 'key').partition('/')[2]})."
            )
            return Diagnosis("nodes-unavailable", cause, "Wait, or ask the administrator to bring them back.")
        spelled = f"{text(taint, 'key')}{'=' * ('value' in taint)}{text(taint, 'value')}:{text(taint, 'effect')}"
        cause = (
            f"The {counted(len(large), 'node')} that would fit carry a taint that the pods do not tolerate: {spelled}."
        )
        return Diagnosis("taint", cause, _TOLERATE)
    needs = _needs(pod)
    alike = [each for each in pods if _needs(each) == needs]
    return _too_few(
        occupants, alike, wanted, usable, [node for node in matching if not node_matching.barring_taints(node, pod)]
    )


def _too_few(
    occupants: Occupants, alike: list[Object], wanted: Amounts, usable: list[Object], open_nodes: list[Object]
) -> Diagnosis | None:
    for name, amount in wanted.items():
        if (room := sum(_capacity(node)[name] // amount for node in usable)) < len(alike) and usable:
            cause = (
                f"The run needs {len(alike)} pods with {spell(name, amount)} each, "
                f"and the {counted(len(usable), 'matching node')} can hold {room}."
            )
            return Diagnosis("too-few-nodes", cause, "Use fewer pods, or add nodes.")
    others = occupants()
    if others is None or not usable:
        return None
    free = {name_of(node): _capacity(node) for node in open_nodes}
    for other in others:
        for name, amount in pod_requests(mapping(other, "spec")).items():
            if name in (left := free.get(text(other, "spec", "nodeName"), {})):
                left[name] -= amount
    waiting = sum(not text(pod, "nodeName") for pod in alike)
    for name, amount in wanted.items():
        each = [max(left.get(name, Fraction()), Fraction()) for left in free.values()]
        if sum(left // amount for left in each) >= waiting:
            continue
        fix = "Wait for other pods to end, or add nodes."
        if sum(each) >= amount * waiting:
            cause = (
                f"Each pod needs {spell(name, amount)} on one node. {figure(name, sum(each))} are free, "
                f"but spread over {sum(map(bool, each))} nodes, with at most {figure(name, max(each))} on one."
            )
            return Diagnosis("fragmented", cause, f"Use more and smaller pods. Or: {fix.lower()}")
        cause = (
            f"The {'waiting pod needs' if waiting == 1 else f'{waiting} waiting pods need'} "
            f"{spell(name, amount * waiting)}, "
            f"and the matching nodes have {figure(name, sum(each))} free."
        )
        return Diagnosis("nodes-busy", cause, fix)
    return None


def _capacity(node: Object) -> Amounts:
    return amounts(mapping(node, "status", "allocatable"))


def _from_message(pod: LivePod, message: str) -> Diagnosis:
    said = one_line(re.split(r"\.? (?:preemption:|no new claims)", message)[0])
    total = f"{found[1]} " if (found := re.match(r"0/(\d+) nodes", said)) else ""
    lacking = sorted(
        re.findall(r"(\d+) Insufficient ([\w./-]*\w)", said), key=lambda each: each[1] not in GPU_RESOURCES
    )
    # The scheduler tries selectors and taints first, so a node that lacks a resource has passed both.
    if lacking:
        number, name = lacking[0]
        cause = (
            f"Each pod needs {spell(name, pod_requests(pod.spec).get(name, 1))}, "
            f"and none of the {counted(int(number), 'matching node')} has that much free."
        )
        return Diagnosis(
            "insufficient-resources", cause, "Ask for less in each pod, wait for other pods to end, or add nodes."
        )
    # A node that fails a later test has passed these two, so they are the cause only if nothing else is named.
    reasons = re.split(r", (?=\d+ )", said)
    is_early = all("untolerated taint" in each or "node affinity/selector" in each for each in reasons)
    if is_early and "untolerated taint" in said:
        return Diagnosis("taint", f"The pods do not tolerate the nodes' taints: {said}.", _TOLERATE)
    if is_early:
        wanted = " and ".join(map(node_matching.spelled, node_matching.terms_of(pod.spec)[0]))
        return Diagnosis("node-selector", f"None of the {total}nodes that take pods has {wanted}.", _SELECT)
    return Diagnosis(
        "unschedulable", f"Pod {pod.label} fits on no node: {said}.", "Change what it asks for, or add nodes."
    )
