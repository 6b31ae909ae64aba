"""A container's command and environment, worked out as the kubelet would."""

import math
import os
import platform
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from torchgang.errors import InputError
from torchgang.kube.quantities import quantity
from torchgang.workloads.container import expand, label_or_annotation, with_injected
from torchgang.workloads.gang import PodIdentity

from .volumes import LocalStorage


def resolve_env(
    template: Mapping[str, Any], identity: PodIdentity, namespace: str, storage: LocalStorage
) -> dict[str, str]:
    container = template["spec"]["containers"][0]
    env: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        kind, reference = (
            ("Secret", source["secretRef"]) if "secretRef" in source else ("ConfigMap", source["configMapRef"])
        )
        contents = storage.contents(kind, reference["name"])
        if contents is None and not reference.get("optional"):
            raise InputError(
                f"the {kind} {reference['name']} is not in the manifests, so its variables are unknown here. "
                "Mark it `optional: true`, or name each variable under `env`, which this shell can then supply."
            )
        env |= {source.get("prefix", "") + key: value.decode() for key, value in (contents or {}).items()}
    for variable in container.get("env", ()):
        name, source = variable["name"], variable.get("valueFrom")
        if not source:
            env[name] = expand(variable.get("value", ""), env)
        elif "fieldRef" in source:
            env[name] = _pod_field(source["fieldRef"]["fieldPath"], template, identity, namespace)
        elif "resourceFieldRef" in source:
            env[name] = _resource_field(source["resourceFieldRef"], container.get("resources", {}))
        elif (value := _stored_value(name, source, storage)) is not None:
            env[name] = value
    return with_injected(env, identity)


def _pod_field(path: str, template: Mapping[str, Any], identity: PodIdentity, namespace: str) -> str:
    if (value := label_or_annotation(path, template, identity)) is not None:
        return value
    fields = {"metadata.name": identity.hostname, "metadata.namespace": namespace, "spec.nodeName": platform.node()}
    return fields.get(path, "127.0.0.1" if path.startswith("status.") else "")


def _resource_field(reference: Mapping[str, Any], resources: Mapping[str, Any]) -> str:
    bound, _, resource = reference["resource"].partition(".")
    amount = resources.get(bound, {}).get(resource) or resources.get("limits", {}).get(resource)
    if amount is None:
        amount = os.cpu_count() if reference["resource"] == "limits.cpu" else 0
    return str(math.ceil(_quantity(amount) / (_quantity(reference.get("divisor", 1)) or 1)))


def _quantity(value: object) -> Fraction:
    if (amount := quantity(value)) is None:
        raise InputError(f"{value!r} is not a Kubernetes quantity, such as 500m or 8Gi.")
    return amount


def _stored_value(name: str, source: Mapping[str, Any], storage: LocalStorage) -> str | None:
    kind = "Secret" if "secretKeyRef" in source else "ConfigMap"
    reference = source.get("secretKeyRef") or source["configMapKeyRef"]
    contents = storage.contents(kind, reference["name"]) or {}
    if reference["key"] in contents:
        return contents[reference["key"]].decode()
    if name not in os.environ and not reference.get("optional"):
        raise InputError(
            f"{name} comes from the {kind} {reference['name']}, which only the cluster has. Export {name}."
        )
    return os.environ.get(name)
