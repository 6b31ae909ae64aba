"""batch/v1 Job."""

from dataclasses import replace

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import (
    Object,
    annotations_of,
    condition,
    count,
    integer,
    mapping,
    mappings,
    name_of,
    namespace_of,
    sequence,
    text,
)

from .api import Advice, LiveState, WorkloadApi, by_conditions
from .gang import FailureAction, Gang, PodIdentity, ReplicaGroup

INDEX = "batch.kubernetes.io/job-completion-index"
NAME = "batch.kubernetes.io/job-name"
ACTIONS: dict[str, FailureAction] = {"Ignore": "ignore", "Count": "count", "FailJob": "fail", "FailIndex": "fail"}


def _live_state(job: Object) -> LiveState:
    is_ready = (integer(job, "status", "ready") or 0) >= sizes(mapping(job, "spec"))[0]
    # Complete follows only once the last pod has gone, which one on a lost node may never do.
    has_succeeded = condition(job, "Complete", "SuccessCriteriaMet") is not None
    return replace(by_conditions(job, "Complete"), is_ready=is_ready, has_succeeded=has_succeeded)


API = WorkloadApi(
    name="Job",
    kind=("batch", "Job"),
    resource="jobs.batch",
    live_state=_live_state,
    stops_by_suspending=True,
    index_label=INDEX,
    has_one_group=True,
    retries_field="backoffLimit",
    is_queued_whole=True,
    is_edited_by_kueue=True,
    advice=Advice(
        restart_together="Restart all pods together, as a JobSet's failurePolicy or torchgang's launcher does.",
        ignore_evictions="Add a podFailurePolicy that ignores the condition DisruptionTarget, "
        "with `restartPolicy: Never`.",
    ),
)


def read(job: Object, uid: str, catalog: Catalog) -> Gang:
    name, spec = name_of(job), mapping(job, "spec")
    size, at_once = sizes(spec)
    indexed = is_indexed(spec)
    group = ReplicaGroup(
        template=mapping(spec, "template"),
        size=size,
        at_once=at_once,
        identity=lambda index: identity(name, spec, uid, index),
        indexed=indexed,
        job=job,
        source=job,
        path=("spec", "template"),
    )
    return Gang(
        api=API,
        manifest=job,
        name=name,
        namespace=namespace_of(job) or "default",
        groups=(group,),
        pod_labels={NAME: name},
        failure_policy=lambda status, evicted: failure_policy(spec, status, evicted)[0],
        retries=retries(spec),
        retries_are_per_pod="backoffLimitPerIndex" in spec,
        deadline_seconds=integer(spec, "activeDeadlineSeconds"),
        derived_names={"host name": f"{name}-{max(size - 1, 0)}"} if indexed else {"label job-name": name},
    )


def is_indexed(spec: Object) -> bool:
    return text(spec, "completionMode") == "Indexed"


def sizes(spec: Object) -> tuple[int, int]:
    """How many pods must succeed, and how many run at once."""
    parallelism = count(spec, "parallelism", default=1)
    return count(spec, "completions", default=parallelism), parallelism


def retries(spec: Object) -> int:
    limits = (integer(spec, "backoffLimitPerIndex"), integer(spec, "backoffLimit"), 6)
    return next(limit for limit in limits if limit is not None)


def identity(name: str, spec: Object, uid: str, index: int) -> PodIdentity:
    position = {INDEX: str(index)} if is_indexed(spec) else {}
    pod = mapping(spec, "template", "spec")
    # Each label also has its form from before Kubernetes 1.27.
    labels = {NAME: name, "job-name": name, "batch.kubernetes.io/controller-uid": uid, "controller-uid": uid}
    return PodIdentity(
        hostname=(not position and text(pod, "hostname")) or f"{name}-{index}",
        subdomain=(text(pod, "subdomain") or None) if position or text(pod, "hostname") else None,
        labels=labels | position,
        annotations=position,
        env={"JOB_COMPLETION_INDEX": str(index)} if position else {},
    )


def failure_policy(spec: Object, status: int, evicted: bool) -> tuple[FailureAction, str]:
    """Also the message with which the Job would fail, which a JobSet's rules can match."""
    for number, rule in enumerate(mappings(spec, "podFailurePolicy", "rules")):
        if codes := mapping(rule, "onExitCodes"):
            matches = (status in sequence(codes, "values")) == (text(codes, "operator") == "In")
            what = f"Container {text(codes, 'containerName') or 'main'} for pod ns/pod failed with exit code {status}"
        else:
            conditions = [text(each, "type") for each in mappings(rule, "onPodConditions")]
            matches, what = evicted and "DisruptionTarget" in conditions, "Pod ns/pod has condition DisruptionTarget"
        if matches:
            action = text(rule, "action")
            return ACTIONS.get(action, "count"), f"{what} matching {action} rule at index {number}"
    return "count", "Job has reached the specified backoff limit"


def earlier_failures(pod: Object) -> int:
    """How many pods have failed at its index, where the Job counts that."""
    keys = (f"batch.kubernetes.io/job-index-{kind}-count" for kind in ("failure", "ignored-failure"))
    return sum(integer(annotations_of(pod), key) or 0 for key in keys)
