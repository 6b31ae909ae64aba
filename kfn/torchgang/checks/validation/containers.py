"""The API server's validation of a container."""

import re
from collections.abc import Collection

from torchgang.kube.objects import Object, dig, integer, mapping, mappings, text
from torchgang.kube.quantities import HOW_TO_WRITE, quantity

from .fields import Refusal, Refusals, below, dns_label, is_literal, is_qualified_name, one_of, unique

_STANDARD_RESOURCES = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+")
_POD_FIELDS = re.compile(
    r"metadata\.(name|namespace|uid|(labels|annotations)\['.+'\])|spec\.(nodeName|serviceAccountName|host)"
    r"|status\.(host|pod)IPs?"
)
_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")


def refusals(container: Object, pod: Object, volumes: Collection[str]) -> Refusals:
    yield from dns_label(container, "name")
    image = dig(container, "image")
    if not image:
        yield Refusal(("image",), f"the container {text(container, 'name')} has no image", "Name one.")
    yield from one_of(container, "imagePullPolicy", ("Always", "IfNotPresent", "Never"))
    yield from below(("resources",), resources(mapping(container, "resources")))
    claims = [text(claim, "name") for claim in mappings(pod, "resourceClaims")]
    for number, claim in enumerate(mappings(container, "resources", "claims")):
        if (name := text(claim, "name")) not in claims:
            yield Refusal(("resources", "claims", number), f"the pod has no resourceClaim {name}", "Add it to the pod.")
    for number, variable in enumerate(mappings(container, "env")):
        yield from below(("env", number), _variable(variable))
    for number, mount in enumerate(mappings(container, "volumeMounts")):
        yield from below(("volumeMounts", number), _mount(mount, volumes))
    ports = mappings(container, "ports")
    yield from unique([text(port, "name") for port in ports], ("ports",), "name", "ports")
    for number, port in enumerate(ports):
        yield from below(("ports", number), _port(port, pod))
    for key in ("livenessProbe", "readinessProbe", "startupProbe"):
        if isinstance(probe := container.get(key), dict) and sum(handler in probe for handler in _HANDLERS) != 1:
            yield Refusal((key,), "a probe needs exactly one handler", f"Give one of {', '.join(_HANDLERS)}.")
    security = mapping(container, "securityContext")
    if security.get("privileged") is True and security.get("allowPrivilegeEscalation") is False:
        reason = "a privileged container cannot forbid privilege escalation"
        yield Refusal(("securityContext", "allowPrivilegeEscalation"), reason, "Remove one of the two.")


def resources(written: Object) -> Refusals:
    requests, limits = mapping(written, "requests"), mapping(written, "limits")
    for section, amounts in (("requests", requests), ("limits", limits)):
        for name, value in amounts.items():
            if not is_literal(name):
                continue
            amount = quantity(str(value).strip())
            if not _STANDARD_RESOURCES.fullmatch(name) and ("/" not in name or not is_qualified_name(name)):
                fix = "Write nvidia.com/gpu or amd.com/gpu." if "gpu" in name else "A device's name has a domain."
                yield Refusal((section, name), f"there is no resource {name}", fix)
            elif amount is None and re.fullmatch(r"-?[\d.]+ ?[a-zA-Z]{0,3}", str(value)):
                yield Refusal((section, name), f"{value} is no quantity of {name}", HOW_TO_WRITE)
            elif amount and amount % 1 and _is_device(name):
                yield Refusal(
                    (section, name), f"{name} is {value}, and devices cannot be divided", "Give a whole number."
                )
    for name, value in requests.items():
        wanted, most = quantity(value), quantity(limits.get(name))
        is_exact = is_literal(name) and (_is_device(name) or name.startswith("hugepages-"))
        if is_exact and (name not in limits or (None not in (wanted, most) and wanted != most)):
            reason = f"{name} is requested with {'another' if name in limits else 'no'} limit"
            yield Refusal(("requests", name), reason, "Give it the same limit, or only a limit.")
        elif wanted is not None and most is not None and wanted > most:
            reason = f"the request of {value} for {name} is above its limit of {limits[name]}"
            yield Refusal(("requests", name), reason, "Lower the request, or raise the limit.")
    names = requests.keys() | limits.keys()
    if any(name.startswith("hugepages-") for name in names) and not names & {"cpu", "memory"}:
        yield Refusal((), "huge pages come only with cpu or memory", "Request memory too.")


def _is_device(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def _variable(variable: Object) -> Refusals:
    name, source = text(variable, "name"), mapping(variable, "valueFrom")
    if "=" in name:
        yield Refusal(("name",), f"the name {name} holds '='", "Give the value under `value`.")
    if source and text(variable, "value"):
        yield Refusal(("valueFrom",), f"{name} has both value and valueFrom", "Keep only one.")
    if len(source) > 1:
        yield Refusal(("valueFrom",), f"{name} has several sources", "Keep only one.")
    path = text(source, "fieldRef", "fieldPath")
    if path and not _POD_FIELDS.fullmatch(path) and not re.search(r"[$<{]", path):
        fix = "Use one such as metadata.name, status.podIP or metadata.annotations['KEY'], with single quotes."
        yield Refusal(("valueFrom", "fieldRef", "fieldPath"), f"a variable cannot take the field {path}", fix)


def _mount(mount: Object, volumes: Collection[str]) -> Refusals:
    name, part = text(mount, "name"), text(mount, "subPath")
    if name and name not in volumes and is_literal(name) and not any("$" in each for each in volumes):
        yield Refusal(("name",), f"the pod has no volume {name} to mount", "Add it to the pod's volumes.")
    if part.startswith("/") or ".." in part.split("/"):
        yield Refusal(("subPath",), f"the subPath {part} leaves the volume", "Give a relative path with no '..'.")


def _port(port: Object, pod: Object) -> Refusals:
    yield from dns_label(port, "name", longest=15)
    yield from one_of(port, "protocol", ("TCP", "UDP", "SCTP"))
    number, on_host = integer(port, "containerPort"), integer(port, "hostPort")
    if number is not None and not 0 < number < 2**16:
        yield Refusal(("containerPort",), f"there is no port {number}", "Use one from 1 to 65535.")
    if pod.get("hostNetwork") is True and on_host and number and on_host != number:
        yield Refusal(("hostPort",), "on the host's network, hostPort must equal containerPort", "Remove hostPort.")
