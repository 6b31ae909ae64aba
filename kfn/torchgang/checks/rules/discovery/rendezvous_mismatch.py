"""The pods name one head and still miss each other: they use different ports or different rendezvous ids, or the
head's Service has a cluster IP and does not pass their port on. A warning for port 0 and for `$RANDOM`."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.head import heads, is_headless, selected
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import RANDOM, is_known
from torchgang.kube.objects import integer, mappings, text


def check_gang(target: Target) -> Iterator[Fault]:
    if len(target.heads) != 1 or target.supervised or not target.trains_together:
        return
    peers = [(pod, launch) for pod, launch in target.peers if launch.host in target.heads and not launch.is_open]
    ports = sorted({port for _, launch in peers if (port := integer(launch.port))})
    ids = sorted({launch.options.get("rdzv_id", "none") for _, launch in peers if launch.backend != "static"})
    # Several runs may share one host.
    is_one_run = any(launch.node_range == (target.nodes, target.nodes) for _, launch in peers)
    if len(ports) > 1:
        message = f"The pods gather at the ports {listed(ports)}, so some wait where nobody listens."
        yield Fault(target.at_setting(peers[-1][0], "port", "rdzv_endpoint"), message, "Give all the same.", is_one_run)
    elif len(ids) > 1 and all(map(is_known, ids)):
        message = f"The pods have different rendezvous ids, such as {listed(ids[:2])}, so each waits alone."
        yield Fault(target.at_setting(peers[-1][0], "rdzv_id"), message, "Give all the same.", is_one_run)
    elif target.nodes > 1 and any(
        launch.port == "0" or RANDOM in "".join([launch.port or "", *ids]) for _, launch in peers
    ):
        message = "Each pod chooses the rendezvous' port or id at random, so each waits alone."
        place = target.at_setting(peers[-1][0], "$RANDOM", "port", "rdzv_endpoint")
        yield Fault(place, message, "Give all the same fixed value.", proven=False)
    for head in heads(target):
        service, port = head.service, integer(head.launch.port)
        if not service or not port or head.hostname or is_headless(service) or not selected(target, service):
            continue
        passed = [text(each, "port") for each in mappings(service, "spec", "ports")]
        if passed and all(map(str.isdecimal, passed)) and str(port) not in passed:
            message = f"The pods gather at port {port} of this Service, which passes on only {listed(passed)}."
            yield Fault((service, ("spec", "ports")), message, "Add that port, or set `clusterIP: None`.")
