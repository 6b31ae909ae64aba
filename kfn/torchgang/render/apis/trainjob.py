"""Kubeflow Trainer's TrainJob, with a runtime of its own or against a shared one."""

from copy import deepcopy

from torchgang.kube import manifests
from torchgang.kube.manifests import SYNC_WAVE, VOLCANO_QUEUE, Manifest
from torchgang.render.apis import jobset
from torchgang.render.apis.common import Writer, dependent, metadata, take_volcano_queue
from torchgang.render.draft import CONTAINER, Draft, base_container, base_pod, named
from torchgang.render.steps.gpus import gpu_count
from torchgang.render.steps.schedulers import native_gang_objects
from torchgang.workloads.trainjob import GRACE
from torchgang_runtime import contract

API_VERSION = "trainer.kubeflow.org/v1alpha1"
NODE = "node"  # what Trainer requires the container, and for PyTorch the replicatedJob, to be called
MAX_ITEMS = 128
# A shared runtime's pods carry its grace period in this annotation, since a container cannot read the field itself.
GRACE_ANNOTATION = "torchgang.dev/grace-seconds"
_KUBERNETES_GRACE = 30

# All that a TrainJob can say about the pods of a runtime that is not its own.
_TRAINER_FIELDS = ("image", "command", "args", "env")
_CONTAINER_FIELDS = ("volumeMounts", "securityContext")
_POD_FIELDS = (
    *("serviceAccountName", "volumes", "imagePullSecrets", "securityContext", "nodeSelector", "affinity"),
    *("tolerations", "schedulingGates", GRACE),
)
_SCHEDULER_FIELDS = ("schedulerName", "priorityClassName")


def _uses_torch_plugin(draft: Draft) -> bool:
    """It knows one group, and nothing of TensorFlow. Without it the pods keep our own PET_* variables."""
    return draft.spec.framework == "pytorch" and draft.parts[0].group is None


def _uses_volcano_plugin(draft: Draft) -> bool:
    """Its gang is always all the pods. Without it Volcano makes the PodGroup, from the child Job's annotations."""
    return draft.uses_volcano and not draft.is_elastic


def _check(draft: Draft) -> None:
    jobset.check(draft)
    shared = draft.spec.train_job
    if "ttlSecondsAfterFinished" in draft.job["spec"]:
        draft.refuse("api", "A TrainJob has no ttlSecondsAfterFinished.", "Remove the patch that sets it.")
    if shared is None:
        return
    own_runtime = "Remove trainJob, and the run gets a runtime of its own."
    if not _uses_torch_plugin(draft):
        draft.refuse("trainJob", "A shared runtime serves one group of PyTorch nodes.", own_runtime)
    if draft.is_elastic:
        message = "A TrainJob cannot change a shared runtime's Job so that it ends while some pods are missing."
        draft.refuse("trainJob", message, own_runtime)
    if native_gang_objects(draft):
        draft.refuse("trainJob", "A shared runtime cannot name each run's native gang.", own_runtime)
    handled = {*_POD_FIELDS, *_SCHEDULER_FIELDS, "containers", "subdomain", "schedulingGroup", "workloadRef"}
    lost = [key for key, value in draft.pod.items() if key not in handled and value != base_pod().get(key)]
    handled = {*_TRAINER_FIELDS, *_CONTAINER_FIELDS, "resources", "workingDir"}
    lost += [key for key, value in draft.container.items() if key not in handled and value != base_container().get(key)]
    lost += ["a second container"] * (len(draft.pod["containers"]) > 1)
    lost += [f"over {MAX_ITEMS} {key}" for key in ("args", "env") if len(draft.container.get(key, ())) > MAX_ITEMS]
    if lost:
        draft.refuse("trainJob", f"A TrainJob cannot give a shared runtime {', '.join(lost)}.", own_runtime)
    if not shared.create_runtime and (needed := [key for key in _SCHEDULER_FIELDS if key in draft.pod]):
        message = f"A TrainJob cannot set {' or '.join(needed)}: only its runtime's count."
        draft.warn("trainJob", message, f"See that {shared.runtime} has them, as createRuntime would write it.")
    if not shared.create_runtime and _has_runtimes_grace(draft):
        message = (
            f"Kueue drops a TrainJob's grace period, so the pods have that of {shared.runtime} and not "
            f"{draft.pod[GRACE]} s: {_KUBERNETES_GRACE} s, unless it sets one."
        )
        draft.warn("trainJob", message, "For more time to save, use one that createRuntime wrote, or remove trainJob.")


def _has_runtimes_grace(draft: Draft) -> bool:
    """Whether the run wants more time to save than every runtime gives, and cannot ask for it."""
    return draft.uses_kueue and bool(draft.pod.get(GRACE, 0) > _KUBERNETES_GRACE)


def _write(draft: Draft) -> list[Manifest]:
    job, first = draft.job["spec"], draft.parts[0]
    queue = None if draft.is_elastic else take_volcano_queue(draft)
    shared = draft.spec.train_job
    spec = {key: job[key] for key in ("suspend", "managedBy", "activeDeadlineSeconds") if key in job}
    spec["trainer"] = {"numNodes": first.job["spec"]["parallelism"]}
    if shared and "workingDir" in draft.container and draft.env(contract.WORKING_DIR) is None:
        draft.set_env(contract.WORKING_DIR, draft.container["workingDir"])
    if shared and _has_runtimes_grace(draft):
        draft.env_from_pod(contract.RUNTIME_GRACE_SECONDS, f"annotations['{GRACE_ANNOTATION}']")
    runtime = _runtime_spec(draft)
    queued = {"metadata": {"annotations": {VOLCANO_QUEUE: queue}}} if queue else {}
    pod = runtime["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
    container = named(pod["spec"]["containers"], NODE) or {}
    if _uses_torch_plugin(draft):
        processes = draft.env("PET_NPROC_PER_NODE") or ""
        spec["trainer"]["numProcPerNode"] = int(processes) if processes.isdecimal() else gpu_count(draft) or 1
        spec["trainer"]["resourcesPerNode"] = container.pop("resources", {})
        # The plugin sets these, and refuses a TrainJob that does.
        plugin_sets = ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR")
        container["env"] = [entry for entry in container["env"] if entry["name"] not in plugin_sets]

    if shared and not shared.create_runtime:  # its own failure policy holds
        container["env"] = [entry for entry in container["env"] if entry["name"] != contract.MOST_FAILED_TRIES]
    if shared is None:
        runtime["template"] |= queued
        spec["runtimeRef"] = {"name": draft.revision, "kind": "TrainingRuntime"}
        runtimes = [dependent(draft, API_VERSION, "TrainingRuntime", runtime)]
    else:
        spec["runtimeRef"] = {"name": shared.runtime, "kind": shared.runtime_kind}
        spec["trainer"] |= {key: container[key] for key in _TRAINER_FIELDS if key in container}
        if draft.uses_kueue:
            pod["spec"].pop(GRACE, None)
        patch = queued | {"spec": {"replicatedJobs": [{"name": NODE, "template": {"spec": _patch(pod, container)}}]}}
        spec["runtimePatches"] = [{"manager": "torchgang.dev/run", "trainingRuntimeSpec": {"template": patch}}]
        runtimes = [_shared_runtime(draft, runtime, pod)] if shared.create_runtime else []
    # While its runtime is missing, a TrainJob can be neither made nor finalized. Argo CD deletes a lower wave last.
    for each in runtimes:
        each["metadata"].setdefault("annotations", {})[SYNC_WAVE] = "-1"
    return [*runtimes, {"apiVersion": API_VERSION, "kind": "TrainJob", "metadata": metadata(draft), "spec": spec}]


def _runtime_spec(draft: Draft) -> Manifest:
    job_set = jobset.job_set_spec(draft)
    for replicated in job_set["replicatedJobs"]:
        if _uses_volcano_plugin(draft):
            replicated["template"].pop("metadata", None)
        child = replicated["template"]["spec"]
        child.pop("activeDeadlineSeconds", None)
        (named(child["template"]["spec"]["containers"], CONTAINER) or {})["name"] = NODE
        for rule in child.get("podFailurePolicy", {}).get("rules", ()):
            if rule.get("onExitCodes", {}).get("containerName") == CONTAINER:
                rule["onExitCodes"]["containerName"] = NODE
    # Without this label Trainer silently ignores all that the TrainJob says.
    ancestor = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    job_set["replicatedJobs"][0]["template"].setdefault("metadata", {}).update(ancestor)
    policy: Manifest = {"numNodes": draft.job["spec"]["parallelism"]}
    if _uses_torch_plugin(draft):
        policy["torch"] = {}
    gang: Manifest = {"podGroupPolicy": {"volcano": {}}} if _uses_volcano_plugin(draft) else {}
    return {"mlPolicy": policy, "template": {"spec": job_set}} | gang


def _patch(pod: Manifest, container: Manifest) -> Manifest:
    node = {"name": NODE} | {key: container[key] for key in _CONTAINER_FIELDS if key in container}
    spec = {key: pod["spec"][key] for key in _POD_FIELDS if key in pod["spec"]} | {"containers": [node]}
    return deepcopy({"template": {"metadata": pod["metadata"], "spec": spec}})


def _shared_runtime(draft: Draft, runtime: Manifest, pod: Manifest) -> Manifest:
    """Only what a TrainJob cannot patch, or cannot under Kueue."""
    shared = draft.spec.train_job
    assert shared is not None
    fixed = {key: value for key, value in base_pod().items() if key not in (*_POD_FIELDS, "subdomain")}
    node = {key: base_container()[key] for key in ("image", "terminationMessagePolicy")} | {"name": NODE}
    grace = max(base_pod()[GRACE], draft.pod.get(GRACE, 0))
    scheduler = {key: draft.pod[key] for key in _SCHEDULER_FIELDS if key in draft.pod}
    pod["spec"] = fixed | scheduler | {GRACE: grace, "containers": [node]}
    pod["metadata"] = {"annotations": {GRACE_ANNOTATION: str(grace)}}
    runtime["mlPolicy"]["numNodes"] = 1
    runtime["template"]["spec"]["replicatedJobs"][0]["template"]["spec"] |= {"parallelism": 1, "completions": 1}
    own: Manifest = {"name": shared.runtime, "labels": {manifests.ROLE: "runtime"}}
    if shared.runtime_kind == "TrainingRuntime" and "namespace" in draft.job["metadata"]:
        own["namespace"] = draft.job["metadata"]["namespace"]
    return {"apiVersion": API_VERSION, "kind": shared.runtime_kind, "metadata": own, "spec": runtime}


API = Writer(
    write=_write,
    check=_check,
    longest_suffix=jobset.API.longest_suffix,
    limits=[
        "Against a runtime that torchgang did not write, that runtime's failure policy holds, since a TrainJob cannot "
        "patch it. Evictions may then use up its retries. A run that has given up starts no worker in them.",
        "With a shared runtime under Kueue, the pods have the runtime's grace period.",
        "With a shared runtime on a cluster that has Kueue, apply with `--server-side`.",
    ],
)
