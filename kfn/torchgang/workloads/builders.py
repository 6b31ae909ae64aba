"""What several controllers do alike when they make pods and the objects around them."""

from collections.abc import Iterable, Mapping
from typing import Any

from torchgang.kube.objects import Object, Unreadable, mapping, mappings

# Above this no host list is written out, and a manifest that asks for more is not read.
MOST_HOSTS = 100_000


def with_pod_fields(
    template: Object, *, defaults: Object | None = None, forced: Object | None = None
) -> dict[str, Any]:
    written = {key: value for key, value in mapping(template, "spec").items() if value not in (None, "")}
    return {**template, "spec": {**(defaults or {}), **written, **(forced or {})}}


def with_volume(template: Object, volume: Object, mount_path: str) -> dict[str, Any]:
    pod, mount = mapping(template, "spec"), {"name": volume["name"], "mountPath": mount_path}
    containers = [
        {**each, "volumeMounts": [*mappings(each, "volumeMounts"), mount]} for each in mappings(pod, "containers")
    ]
    return with_pod_fields(template, forced={"volumes": [*mappings(pod, "volumes"), volume], "containers": containers})


def headless_service(name: str, selector: Mapping[str, str], *, publishes_unready: bool) -> dict[str, Any]:
    spec = {"clusterIP": "None", "selector": dict(selector), "publishNotReadyAddresses": publishes_unready}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def config_map(name: str, data: Mapping[str, str]) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": dict(data)}


def volcano_pod_group(name: str, minimum: int, queue: str) -> dict[str, Any]:
    spec = {"minMember": minimum, "queue": queue or "default"}
    return {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}


def hostfile(hosts: Iterable[str], slots: int) -> dict[str, str]:
    return {"hostfile": "".join(f"{host} slots={slots}\n" for host in hosts)}


def indexes(size: int) -> range:
    if size > MOST_HOSTS:
        raise Unreadable(f"it has more than {MOST_HOSTS:,} pods")
    return range(size)
