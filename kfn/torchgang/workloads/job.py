"""batch/v1 Job."""

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import Object, count, integer, mapping, mappings, name_of, namespace_of, sequence, text

from .gang import Gang, Group, PodIdentity, Verdict

INDEX = "batch.kubernetes.io/job-completion-index"
NAME = "batch.kubernetes.io/job-name"
VERDICTS: dict[str, Verdict] = {"Ignore": "ignore", "Count": "count", "FailJob": "fail", "FailIndex": "fail"}


def read(job: Object, uid: str, catalog: Catalog) -> Gang:
    name, spec = name_of(job), mapping(job, "spec")
    size, at_once = sizes(spec)
    indexed = is_indexed(spec)
    group = Group(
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
        api="Job",
        manifest=job,
        name=name,
        namespace=namespace_of(job) or "default",
        groups=(group,),
        pod_labels={NAME: name},
        judge=lambda status, evicted: judge(spec, status, evicted)[0],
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


def judge(spec: Object, status: int, evicted: bool) -> tuple[Verdict, str]:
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
            return VERDICTS.get(action, "count"), f"{what} matching {action} rule at index {number}"
    return "count", "Job has reached the specified backoff limit"
