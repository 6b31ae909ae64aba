"""The head gets its DNS record only when it is ready, and it may become ready only after the rendezvous. An error if
its own init container waits for that record; a warning if it has a readiness probe."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.head import has_readiness_probe, heads, needs_readiness, selected
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.kube.objects import mappings

_LOOKUPS = {"nslookup", "getent", "ping", "nc", "dig", "host", "curl", "wget"}


def check_gang(target: Target) -> Iterator[Fault]:
    for head in heads(target):
        service = head.service
        if not service or not needs_readiness(service):
            continue
        member = head.member or next(((pod.group, pod.index) for pod in selected(target, service)), None)
        if member is None:
            continue
        pod = Pod(target.gang, *member, target.catalog)
        commands = [command for init in mappings(pod.group.pod, "initContainers") for command in pod.commands_of(init)]
        name = f"{head.hostname}.{head.service_name}" if head.hostname else head.service_name
        waits = any(
            command.awaited and command.certain and command.program in _LOOKUPS and f"{word}.".startswith(f"{name}.")
            for command in commands
            for word in command.words
        )
        place = head.place if target.is_supplied(service) else (service, ("spec", "publishNotReadyAddresses"))
        fix = "Set `publishNotReadyAddresses: true` on the Service, or in the setting that makes it."
        if waits:
            yield Fault(
                place, f"The head's init container waits for {name}, which resolves only once the head is ready.", fix
            )
        elif has_readiness_probe(pod.group):
            message = (
                f"{head.address} resolves only after the head's probe passes. If that needs the other pods, all wait."
            )
            yield Fault(place, message, fix, proven=False)
