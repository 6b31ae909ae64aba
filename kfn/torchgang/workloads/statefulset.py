"""apps/v1 StatefulSet."""

import sys

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import (
    Object,
    count,
    mapping,
    mappings,
    name_of,
    namespace_of,
    text,
    text_map,
)

from .api import LiveState, WorkloadApi
from .builders import with_pod_fields
from .gang import Gang, PodIdentity, ReplicaGroup

API = WorkloadApi(
    name="StatefulSet",
    kind=("apps", "StatefulSet"),
    resource="statefulsets.apps",
    short_names=("sts",),
    live_state=lambda stateful_set: LiveState(),
    index_label="apps.kubernetes.io/pod-index",
    has_one_group=True,
    never_ends=True,
)


def read(stateful_set: Object, uid: str, catalog: Catalog) -> Gang:
    name, spec = name_of(stateful_set), mapping(stateful_set, "spec")
    size, first = count(spec, "replicas", default=1), count(spec, "ordinals", "start", default=0)

    def identity(index: int) -> PodIdentity:
        hostname = f"{name}-{first + index}"
        return PodIdentity(
            hostname=hostname,
            subdomain=text(spec, "serviceName") or None,
            labels={"statefulset.kubernetes.io/pod-name": hostname, API.index_label: str(first + index)},
            annotations={},
            env={},
            name_is_hostname=True,
        )

    # Each pod has PVCs of its own, so no PVC of the catalog has these names.
    pvcs = [
        {"name": name_of(pvc), "persistentVolumeClaim": {"claimName": f"{name_of(pvc)}-{name}-*"}}
        for pvc in mappings(spec, "volumeClaimTemplates")
    ]
    template = with_pod_fields(
        mapping(spec, "template"),
        defaults={"restartPolicy": "Always"},
        forced={"volumes": mappings(spec, "template", "spec", "volumes") + pvcs},
    )
    path = ("spec", "template")
    return Gang(
        api=API,
        manifest=stateful_set,
        name=name,
        namespace=namespace_of(stateful_set) or "default",
        groups=(
            ReplicaGroup(template=template, size=size, at_once=size, identity=identity, source=stateful_set, path=path),
        ),
        pod_labels=text_map(spec, "selector", "matchLabels") or text_map(template, "metadata", "labels"),
        failure_policy=lambda status, evicted: "ignore",
        retries=sys.maxsize,
        retries_are_per_pod=True,
        deadline_seconds=None,
        derived_names={"label controller-revision-hash": f"{name}-{'x' * 10}"},
    )
