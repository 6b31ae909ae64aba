"""A PVC that is missing or has no volume."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import one_line
from torchgang.kube.objects import Object, annotations_of, mappings, name_of, text, texts


def explain(evidence: Evidence) -> Diagnosis | None:
    volumes = (volume for pod in evidence.unplaced for volume in mappings(pod.spec, "volumes"))
    names = dict.fromkeys(filter(None, (text(volume, "persistentVolumeClaim", "claimName") for volume in volumes)))
    if not names or (found := evidence.get("persistentvolumeclaims")) is None:
        return None
    pvcs = {name_of(pvc): pvc for pvc in found}
    for name in names:
        if name not in pvcs:
            return Diagnosis(
                "claim-missing",
                f"The pods mount the PVC {name}, which does not exist.",
                "Create it, or correct the name.",
            )
    unbound = (pvcs[name] for name in names if text(pvcs[name], "status", "phase") != "Bound")
    return next(filter(None, (_unbound(evidence, pvc) for pvc in unbound)), None)


def _unbound(evidence: Evidence, pvc: Object) -> Diagnosis | None:
    name, wanted = name_of(pvc), text(pvc, "spec", "storageClassName")
    events = evidence.events_of(pvc)
    # A provisioner's own failure says more than the reminder that it is awaited.
    event = next((each for each in events if text(each, "type") == "Warning"), events[0] if events else {})
    said = one_line(text(event, "message"))
    if volume := text(pvc, "spec", "volumeName"):
        cause = f"The PVC {name} waits for the PersistentVolume {volume}, which is missing or has had another PVC."
        return Diagnosis("claim-unbound", cause, "Have an administrator create it, or create it anew.")
    classes = evidence.get("storageclasses.storage.k8s.io")
    known = {name_of(each): each for each in classes or ()}
    replace = f"delete the PVC {name}, which is empty, and submit it {evidence.again}"
    if wanted and (wanted not in known if classes is not None else re.search(r"storageclass.*not found", said)):
        choice = f"Use one of {', '.join(known)}" if known else "Install its driver or name another class"
        cause = f"The PVC {name} asks for the storage class {wanted}, which does not exist."
        return Diagnosis("storage-class-missing", cause, f"{choice}; then {replace}.")
    binds_late = text(known.get(wanted), "volumeBindingMode") == "WaitForFirstConsumer" or text(
        event, "reason"
    ).startswith("WaitFor")
    if binds_late and "volume.kubernetes.io/selected-node" not in annotations_of(pvc):
        return None
    if not wanted:
        cause = f"The PVC {name} is not bound: it has no storage class, and no volume fits it."
        return Diagnosis("claim-unbound", cause, f"Name a storage class; then {replace}.")
    modes = ", ".join(texts(pvc, "spec", "accessModes"))
    cause = f"The PVC {name} ({modes}, class {wanted}) is not bound: {said or 'it has no volume yet'}."
    return Diagnosis(
        "claim-unbound", cause, "A file store can take minutes. Otherwise check that the class offers this mode."
    )
