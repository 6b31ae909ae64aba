"""Volcano's Job, with what its plugins inject."""

import json
from collections.abc import Mapping
from functools import cached_property

from torchgang.kube.catalog import Catalog
from torchgang.kube.manifests import VOLCANO_GROUP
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

from .api import Advice, LiveState, WorkloadApi
from .builders import config_map, headless_service, indexes, volcano_pod_group, with_pod_fields, with_volume
from .gang import FailureAction, Gang, PodIdentity, ReplicaGroup, Role

NAME = "volcano.sh/job-name"
_FRAMEWORKS = {"pytorch", "tensorflow", "mpi"}


def _live_state(volcano_job: Object) -> LiveState:
    state = mapping(volcano_job, "status", "state")
    phase = text(state, "phase")
    return LiveState(
        has_succeeded=phase == "Completed",
        failure=state if phase in ("Failed", "Terminated") else None,
        is_aborted=phase in ("Aborting", "Aborted"),
        restarts=integer(volcano_job, "status", "retryCount") or 0,
    )


API = WorkloadApi(
    name="VolcanoJob",
    kind=("batch.volcano.sh", "Job"),
    resource="jobs.batch.volcano.sh",
    short_names=("vcjob", "volcanojob"),
    live_state=_live_state,
    group_label="volcano.sh/task-spec",
    index_label="volcano.sh/task-index",
    retries_field="maxRetry",
    minimum_field="minAvailable",
    needs_volcano=True,
    subdomain_fix="List the svc plugin",
    advice=Advice(
        restart_together="Set `restartPolicy: Never`, and the policy RestartJob for PodFailed and PodEvicted.",
        ignore_evictions="Raise maxRetry, which counts evictions too.",
        end_with="Give the task {} the policy CompleteJob on TaskCompleted.",
    ),
)


def read(volcano_job: Object, uid: str, catalog: Catalog) -> Gang:
    name, spec = name_of(volcano_job), mapping(volcano_job, "spec")
    reader, tasks = _TaskReader(volcano_job, uid), mappings(spec, "tasks")
    groups = tuple(reader.group(number, task) for number, task in enumerate(tasks))
    # Task policies are tried first.
    policies = [*mappings(max(tasks, key=_replicas, default={}), "policies"), *mappings(spec, "policies")]
    minimums = [count(task, "minAvailable", default=_replicas(task)) for task in tasks]
    minimum = count(spec, "minAvailable", default=0) or sum(minimums)
    supplied = [volcano_pod_group(reader.pod_group, minimum, text(spec, "queue"))]
    if "svc" in reader.plugins:
        publishes = reader.option("svc", "publish-not-ready-addresses", "false") != "false"
        hosts = {f"{task.replace('-', '_')}.host": "\n".join(names) for task, names in reader.hosts.items()}
        supplied += [
            headless_service(name, {NAME: name}, publishes_unready=publishes),
            config_map(f"{name}-svc", hosts),
        ]

    def completes(task: Object) -> bool:
        return _action([*mappings(task, "policies"), *mappings(spec, "policies")], "TaskCompleted") == "CompleteJob"

    def failure_policy(status: int, evicted: bool) -> FailureAction:
        action = _action(policies, "PodEvicted") if evicted else _action(policies, "PodFailed", status)
        # With no policy, an evicted pod is made again and a failed one stays failed.
        return "count" if action.startswith("Restart") else "ignore" if evicted and not action else "fail"

    names = [f"{name}-{group.name}-{group.size - 1}" for group in groups if group.size]
    return Gang(
        api=API,
        manifest=volcano_job,
        name=name,
        namespace=namespace_of(volcano_job) or "default",
        groups=groups,
        pod_labels={NAME: name},
        failure_policy=failure_policy,
        retries=(integer(spec, "maxRetry") or 3) - 1,  # maxRetry counts attempts
        retries_are_per_pod=False,
        deadline_seconds=None,
        restarts_together="RestartJob" in (_action(policies, "PodEvicted"), _action(policies, "PodFailed")),
        ends_with=tuple(group.name for group, task in zip(groups, tasks, strict=True) if completes(task)),
        ends_early=bool(spec.get("minSuccess")),
        supplied=tuple(supplied),
        derived_names={"pod name": max(names, key=len)} if names else {},
    )


def plugin_option(spec: Object, plugin: str, flag: str, default: str) -> str:
    words = [part for word in texts(spec, "plugins", plugin) for part in word.split("=", 1)]
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word in (f"--{flag}", f"-{flag}"):
            return "true" if following.startswith("-") else following
    return default


def _replicas(task: Object) -> int:
    return count(task, "replicas", default=0)


def _action(policies: list[dict[str, object]], event: str, status: int | None = None) -> str:
    for policy in policies:
        events = {text(policy, "event"), *texts(policy, "events")}
        if events & {event, "*"} or (status is not None and integer(policy, "exitCode") == status):
            return text(policy, "action")
    return ""


class _TaskReader:
    def __init__(self, volcano_job: Object, uid: str) -> None:
        self.pod_group = f"{name_of(volcano_job)}-{uid}"
        self.job, self.name, self.spec = volcano_job, name_of(volcano_job), mapping(volcano_job, "spec")
        self.plugins = set(mapping(self.spec, "plugins"))
        # The admission webhook adds these.
        self.plugins |= {"svc"} if self.plugins & _FRAMEWORKS else set()
        self.plugins |= {"ssh"} if "mpi" in self.plugins else set()

    def option(self, plugin: str, flag: str, default: str) -> str:
        return plugin_option(self.spec, plugin, flag, default)

    @cached_property
    def hosts(self) -> dict[str, list[str]]:
        found = {}
        for number, task in enumerate(mappings(self.spec, "tasks")):
            name, pod = _task_name(number, task), mapping(task, "template", "spec")
            hostnames = [f"{self.name}-{name}-{index}" for index in indexes(_replicas(task))]
            hostnames = [text(pod, "hostname")] if text(pod, "hostname") else hostnames
            found[name] = [f"{hostname}.{text(pod, 'subdomain') or self.name}" for hostname in hostnames]
        return found

    def group(self, number: int, task: Object) -> ReplicaGroup:
        name = _task_name(number, task)
        defaults = {"restartPolicy": "Always", "schedulerName": text(self.spec, "schedulerName") or "volcano"}
        if dig(task, "template", "spec", "hostNetwork") is True:
            defaults["dnsPolicy"] = "ClusterFirstWithHostNet"
        template = self._mounted(with_pod_fields(mapping(task, "template"), defaults=defaults))
        pod = template["spec"]

        def identity(index: int) -> PodIdentity:
            position = {NAME: self.name, API.group_label: name, API.index_label: str(index)}
            namespace = {"volcano.sh/job-namespace": namespace_of(self.job) or "default"}
            return PodIdentity(
                hostname=text(pod, "hostname") or f"{self.name}-{name}-{index}",
                subdomain=text(pod, "subdomain") or (self.name if "svc" in self.plugins else None),
                labels=position | namespace | {"volcano.sh/queue-name": text(self.spec, "queue") or "default"},
                annotations=position | {"volcano.sh/job-retry-count": "0", VOLCANO_GROUP: self.pod_group},
                env=self._env(name, index),
                env_wins=True,
                name_is_hostname=not text(pod, "hostname"),
            )

        launches = "mpi" in self.plugins and name == self.option("mpi", "master", "master")
        role: Role = "launcher" if launches else "worker"
        return ReplicaGroup(
            name=name,
            template=template,
            size=_replicas(task),
            at_once=_replicas(task),
            identity=identity,
            role=role,
            depends_on=tuple(texts(task, "dependsOn", "name")),
            source=self.job,
            path=("spec", "tasks", number, "template"),
        )

    def _mounted(self, template: dict[str, object]) -> dict[str, object]:
        for number, volume in enumerate(mappings(self.spec, "volumes")):
            pvc = text(volume, "volumeClaimName") or f"{self.name}-pvc-{number}"
            source = {"name": f"{self.name}-volume-{number}", "persistentVolumeClaim": {"claimName": pvc}}
            template = with_volume(template, source, text(volume, "mountPath"))
        if "svc" in self.plugins:
            name = f"{self.name}-svc"
            template = with_volume(template, {"name": name, "configMap": {"name": name}}, "/etc/volcano")
        if "ssh" in self.plugins:
            name, path = f"{self.name}-ssh", self.option("ssh", "ssh-key-file-path", "/root/.ssh")
            template = with_volume(template, {"name": name, "secret": {"secretName": name}}, path)
        return template

    def _env(self, task: str, index: int) -> Mapping[str, str]:
        env: dict[str, str] = {}
        if "env" in self.plugins:
            env |= {"VC_TASK_INDEX": str(index), "VK_TASK_INDEX": str(index)}
        if "svc" in self.plugins:
            for name, hosts in self.hosts.items():
                key = name.replace("-", "_").upper()
                env |= {f"VC_{key}_HOSTS": ",".join(hosts), f"VC_{key}_NUM": str(len(hosts))}
        if "pytorch" in self.plugins:
            env |= self._pytorch(task, index)
        if "tensorflow" in self.plugins and sum(map(len, self.hosts.values())) > 1:
            roles = {self.option("tensorflow", role, role): role for role in ("ps", "worker", "chief", "evaluator")}
            port = self.option("tensorflow", "port", "2222")
            cluster = {roles[n]: [f"{host}:{port}" for host in self.hosts[n]] for n in roles if n in self.hosts}
            config = {"cluster": cluster, "task": {"type": roles.get(task, task), "index": index}}
            env["TF_CONFIG"] = json.dumps(config, separators=(",", ":"))
        if "mpi" in self.plugins and task == self.option("mpi", "master", "master"):
            env["MPI_HOST"] = ",".join(self.hosts.get(self.option("mpi", "worker", "worker"), ()))
        return env

    def _pytorch(self, task: str, index: int) -> dict[str, str]:
        """Its sizes and ranks count pods. With no master task it injects nothing."""
        master, worker = (self.option("pytorch", role, role) for role in ("master", "worker"))
        if not dig(self.hosts, master):
            return {}
        env = {
            "MASTER_ADDR": self.hosts[master][0],
            "MASTER_PORT": self.option("pytorch", "port", "23456"),
            "WORLD_SIZE": str(len(self.hosts[master]) + len(self.hosts.get(worker, ()))),
        }
        return env | ({"RANK": str(index + 1 if task == worker else 0)} if task in (master, worker) else {})


def _task_name(number: int, task: Object) -> str:
    return text(task, "name") or f"default{number}"
