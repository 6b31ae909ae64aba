"""Pods that have a node, and whose containers do not start or stay up."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.pods import LivePod
from torchgang.format import one_line
from torchgang.kube.objects import condition, text

from .crash import first_crash

_PULLS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_MISSING = re.compile(r'(configmap|secret) "([^"]+)" not found')
_MOUNT_FIXES = {
    "Multi-Attach": "Use a ReadWriteMany PVC.",
    "registered CSI drivers": "Have an administrator install that driver, unless it is starting.",
    "": "Check the volume, its driver, and the identity that the driver mounts it with.",
}


def explain(evidence: Evidence) -> Diagnosis | None:
    for pod in (pod for pod in evidence.pods if pod.is_active and text(pod.spec, "nodeName")):
        for status in pod.statuses:
            reason, said = (text(status, "state", "waiting", key) for key in ("reason", "message"))
            if reason in _PULLS:
                return _pull(evidence, pod, text(status, "image"), said)
            if reason == "CrashLoopBackOff":
                return first_crash(evidence, evidence.latest)
            if reason.endswith("Error"):
                return _missing(said) or Diagnosis(
                    "container-refused", f"Pod {pod.label} cannot start: {one_line(said)}.", "Correct the pod."
                )
        if pod.phase == "Pending" and not condition(pod.manifest, "PodReadyToStartContainers"):
            for event in evidence.events_of(pod.manifest):
                said = text(event, "message")
                if text(event, "reason") in ("FailedMount", "FailedAttachVolume"):
                    fix = next(fix for sign, fix in _MOUNT_FIXES.items() if sign in said)
                    return _missing(said) or Diagnosis(
                        "mount-failed", f"Pod {pod.label} cannot mount a volume: {one_line(said)}.", fix
                    )
                if text(event, "reason") == "FailedCreatePodSandBox":
                    cause = f"The node {text(pod.spec, 'nodeName')} cannot set up pod {pod.label}: {one_line(said)}."
                    return Diagnosis("node-fault", cause, "Tell the administrator; deleting the pod may move it.")
    return None


def _pull(evidence: Evidence, pod: LivePod, image: str, said: str) -> Diagnosis:
    failures = (text(event, "message") for event in evidence.events_of(pod.manifest, reason="Failed"))
    said = next((each for each in failures if "pull image" in each), said)
    fix = "Correct its name and tag, and see that the nodes reach the registry."
    if re.search(r"unauthorized|denied|authoriz|\b40[13]\b", said, re.IGNORECASE):
        fix = "Correct its name, or give the run imagePullSecrets for that registry."
    # The runtime repeats the image's name in each layer of its error.
    return Diagnosis(
        "image-pull", f"The image {image} cannot be pulled: {one_line(said.rpartition(chr(34) + ': ')[2], 200)}.", fix
    )


def _missing(said: str) -> Diagnosis | None:
    if found := _MISSING.search(said):
        kind = "ConfigMap" if found[1] == "configmap" else "Secret"
        fix = "Create it in this namespace; the pods then start by themselves."
        return Diagnosis("config-missing", f"The pods need the {kind} {found[2]}, which does not exist.", fix)
    if found := re.search(r"couldn't find key (\S+) in (\w+) \S+/(\S+)", said):
        return Diagnosis(
            "config-missing", f"The {found[2]} {found[3]} has no key {found[1]}.", "Add it, or correct the key."
        )
    return None
