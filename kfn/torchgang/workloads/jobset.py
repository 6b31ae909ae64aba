"""JobSet: one group for each replicatedJob, whose pods are numbered across its Jobs."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import replace

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import (
    Object,
    count,
    dig,
    integer,
    mapping,
    mappings,
    name_of,
    namespace_of,
    text,
    texts,
)

from . import job
from .api import Advice, LiveState, WorkloadApi, by_conditions
from .builders import headless_service, with_pod_fields
from .gang import FailureAction, Gang, PodIdentity, ReplicaGroup

JOB_SET = ("jobset.x-k8s.io", "JobSet")
PREFIX = "jobset.sigs.k8s.io"
NAME = f"{PREFIX}/jobset-name"
_ACTIONS: dict[str, FailureAction] = {"FailJobSet": "fail", "RestartJobSetAndIgnoreMaxRestarts": "ignore"}


def _live_state(job_set: Object) -> LiveState:
    state = by_conditions(job_set, "Completed", jobs="replicatedJobsStatus")
    return replace(state, restarts=integer(job_set, "status", "restarts") or 0)


def _replica_of(labels: Mapping[str, str]) -> str:
    has_several = (integer(labels, f"{PREFIX}/replicatedjob-replicas") or 1) > 1
    return labels.get(f"{PREFIX}/job-index", "") if has_several else ""


API = WorkloadApi(
    name="JobSet",
    kind=JOB_SET,
    resource="jobsets.jobset.x-k8s.io",
    live_state=_live_state,
    stops_by_suspending=True,
    group_label=f"{PREFIX}/replicatedjob-name",
    index_label=job.INDEX,
    replica_of=_replica_of,
    has_child_jobs=True,
    retries_field="failurePolicy",
    is_queued_whole=True,
    is_edited_by_kueue=True,
    advice=Advice(
        restart_together="Set `restartPolicy: Never`, `backoffLimit: 0` and a failurePolicy with maxRestarts.",
        ignore_evictions="Add a failurePolicy with maxRestarts, "
        "and a rule that restarts on a disruption without counting it.",
        end_with="Set successPolicy.targetReplicatedJobs to [{}].",
    ),
)


def read(job_set: Object, uid: str, catalog: Catalog) -> Gang:
    name, spec = name_of(job_set), mapping(job_set, "spec")
    has_dns = dig(spec, "network", "enableDNSHostnames") is not False
    subdomain = (text(spec, "network", "subdomain") or name) if has_dns else None
    shared = {NAME: name, f"{PREFIX}/jobset-uid": uid, f"{PREFIX}/restart-attempt": "0"}
    derived = {}
    if coordinator := mapping(spec, "coordinator"):
        position = "-".join(text(coordinator, key) or "0" for key in ("jobIndex", "podIndex"))
        address = f"{name}-{text(coordinator, 'replicatedJob')}-{position}.{subdomain or name}"
        shared[f"{PREFIX}/coordinator"] = derived["label coordinator"] = address

    groups, jobs_before = [], 0
    for number, replicated in enumerate(mappings(spec, "replicatedJobs")):
        groups.append(_group(job_set, number, subdomain, shared, jobs_before))
        jobs_before += count(replicated, "replicas", default=1)
    if names := [group.identity(group.size - 1).hostname for group in groups if group.size]:
        derived["pod name"] = max(names, key=len) + "-xxxxx"

    main = max(groups, key=lambda group: group.size, default=None)
    child = mapping(main.job, "spec") if main else {}
    together = "failurePolicy" in spec and job.retries(child) == 0
    publishes = dig(spec, "network", "publishNotReadyAddresses") is not False
    return Gang(
        api=API,
        manifest=job_set,
        name=name,
        namespace=namespace_of(job_set) or "default",
        groups=tuple(groups),
        pod_labels={NAME: name},
        failure_policy=lambda status, evicted: _failure_policy(spec, child, status, evicted),
        retries=(integer(spec, "failurePolicy", "maxRestarts") or 0) if together else job.retries(child),
        retries_are_per_pod=not together and "backoffLimitPerIndex" in child,
        deadline_seconds=integer(child, "activeDeadlineSeconds"),
        restarts_together=together,
        ends_with=tuple(texts(spec, "successPolicy", "targetReplicatedJobs")),
        ends_early=text(spec, "successPolicy", "operator") == "Any",
        supplied=(headless_service(subdomain, {NAME: name}, publishes_unready=publishes),) if subdomain else (),
        derived_names=derived,
    )


def _group(
    job_set: Object, number: int, subdomain: str | None, shared: dict[str, str], jobs_before: int
) -> ReplicaGroup:
    all_replicated = mappings(job_set, "spec", "replicatedJobs")
    replicated = all_replicated[number]
    name, replicas = text(replicated, "name"), count(replicated, "replicas", default=1)
    spec = {"completionMode": "Indexed", **mapping(replicated, "template", "spec")}
    spec["template"] = template = with_pod_fields(
        mapping(spec, "template"),
        defaults={"restartPolicy": "OnFailure"},
        forced={"subdomain": subdomain} if subdomain else {},
    )
    each, at_once = job.sizes(spec)

    def identity(index: int) -> PodIdentity:
        replica, index = divmod(index, each or 1)
        own = job.identity(f"{name_of(job_set)}-{name}-{replica}", spec, shared[f"{PREFIX}/jobset-uid"], index)
        position = {
            "replicatedjob-name": name,
            "replicatedjob-replicas": replicas,
            "global-replicas": sum(count(other, "replicas", default=1) for other in all_replicated),
            "job-index": replica,
            "job-global-index": jobs_before + replica,
        }
        added = shared | {f"{PREFIX}/{key}": str(value) for key, value in position.items()}
        return replace(own, labels={**own.labels, **added}, annotations={**own.annotations, **added})

    depends_on = [text(entry, "name") for entry in mappings(replicated, "dependsOn")]
    if text(job_set, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder":
        depends_on = [text(earlier, "name") for earlier in all_replicated[:number]]
    awaited = [entry for other in all_replicated for entry in mappings(other, "dependsOn")]
    return ReplicaGroup(
        name=name,
        template=template,
        size=replicas * each,
        at_once=replicas * at_once,
        identity=identity,
        role="helper" if {"name": name, "status": "Complete"} in awaited else "worker",
        indexed=job.is_indexed(spec),
        depends_on=tuple(depends_on),
        job={"metadata": mapping(replicated, "template", "metadata"), "spec": spec},
        source=job_set,
        path=("spec", "replicatedJobs", number, "template", "spec", "template"),
    )


def _failure_policy(spec: Object, child: Object, status: int, evicted: bool) -> FailureAction:
    action, message = job.failure_policy(child, status, evicted)
    if action == "ignore" or (action == "count" and job.retries(child)) or "failurePolicy" not in spec:
        return action
    reason = "PodFailurePolicy" if action == "fail" else "BackoffLimitExceeded"
    for rule in mappings(spec, "failurePolicy", "rules"):
        patterns = texts(rule, "onJobFailureMessagePatterns") or [""]
        with contextlib.suppress(re.error):
            matches = any(re.search(pattern, message) for pattern in patterns)
            if matches and reason in (texts(rule, "onJobFailureReasons") or [reason]):
                return _ACTIONS.get(text(rule, "action"), "count")
    return "count"
