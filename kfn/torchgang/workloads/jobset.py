"""JobSet: one group for each replicatedJob, whose pods are numbered across its Jobs."""

import contextlib
import re
from dataclasses import replace

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import Object, count, dig, integer, mapping, mappings, name_of, namespace_of, text, texts

from . import job
from .builders import headless_service, with_pod_fields
from .gang import Gang, Group, PodIdentity, Verdict

JOB_SET = ("jobset.x-k8s.io", "JobSet")
PREFIX = "jobset.sigs.k8s.io"
NAME = f"{PREFIX}/jobset-name"
_VERDICTS: dict[str, Verdict] = {"FailJobSet": "fail", "RestartJobSetAndIgnoreMaxRestarts": "ignore"}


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
        api="JobSet",
        manifest=job_set,
        name=name,
        namespace=namespace_of(job_set) or "default",
        groups=tuple(groups),
        pod_labels={NAME: name},
        judge=lambda status, evicted: _judge(spec, child, status, evicted),
        retries=(integer(spec, "failurePolicy", "maxRestarts") or 0) if together else job.retries(child),
        retries_are_per_pod=not together and "backoffLimitPerIndex" in child,
        deadline_seconds=integer(child, "activeDeadlineSeconds"),
        restarts_together=together,
        ends_with=tuple(texts(spec, "successPolicy", "targetReplicatedJobs")),
        supplied=(headless_service(subdomain, {NAME: name}, publishes_unready=publishes),) if subdomain else (),
        derived_names=derived,
    )


def _group(job_set: Object, number: int, subdomain: str | None, shared: dict[str, str], jobs_before: int) -> Group:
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
    return Group(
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


def _judge(spec: Object, child: Object, status: int, evicted: bool) -> Verdict:
    verdict, message = job.judge(child, status, evicted)
    if verdict == "ignore" or (verdict == "count" and job.retries(child)) or "failurePolicy" not in spec:
        return verdict
    reason = "PodFailurePolicy" if verdict == "fail" else "BackoffLimitExceeded"
    for rule in mappings(spec, "failurePolicy", "rules"):
        patterns = texts(rule, "onJobFailureMessagePatterns") or [""]
        with contextlib.suppress(re.error):
            matches = any(re.search(pattern, message) for pattern in patterns)
            if matches and reason in (texts(rule, "onJobFailureReasons") or [reason]):
                return _VERDICTS.get(text(rule, "action"), "count")
    return "count"
