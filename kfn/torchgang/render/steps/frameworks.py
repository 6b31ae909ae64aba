"""What TensorFlow and MPI need beyond PyTorch. The launcher does the rest, in trainer/torchgang_workers/."""

from torchgang.render.draft import Draft, put
from torchgang.render.steps.gpus import gpu_count
from torchgang.render.steps.groups import MPI_LAUNCHER
from torchgang_runtime import contract

# Pod 0 sends each pod the list of all in one message.
MAX_PEERS = 128
_PASSWD = "torchgang.dev/passwd"


def set_framework(draft: Draft) -> None:
    spec = draft.spec
    if spec.backend:
        draft.set_env(contract.BACKEND, spec.backend)
    if spec.framework == "pytorch":
        return
    draft.set_env(contract.FRAMEWORK, spec.framework)
    if draft.has_default_image and not spec.requirements:
        needed = "Open MPI and no sshd" if spec.framework == "mpi" else "TensorFlow"
        draft.warn("image", f"The default image has no {needed}.", "Set image before you apply this to a cluster.")
    if spec.framework == "tensorflow":
        draft.set_env("PET_NPROC_PER_NODE", "1")
        return
    is_idle = draft.group == MPI_LAUNCHER
    draft.set_env("PET_NPROC_PER_NODE", str(spec.processes_per_node or gpu_count(draft) or int(not is_idle)))
    _name_the_user(draft)


def _name_the_user(draft: Draft) -> None:
    """ssh and sshd refuse a uid that /etc/passwd lacks, and the image's root is read-only."""
    context = draft.pod.get("securityContext", {}) | draft.container.get("securityContext", {})
    if not context.get("runAsUser"):
        return
    entry = f"trainer:x:{context['runAsUser']}:{context.get('runAsGroup', 0)}::/tmp:/bin/sh"
    draft.template["metadata"].setdefault("annotations", {})[_PASSWD] = f"root:x:0:0::/root:/bin/sh\n{entry}\n"
    source = {"path": "passwd", "fieldRef": {"fieldPath": f"metadata.annotations['{_PASSWD}']"}}
    put(draft.pod["volumes"], {"name": "passwd", "downwardAPI": {"items": [source]}})
    mount = {"name": "passwd", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True}
    put(draft.container["volumeMounts"], mount, "mountPath")


def check_framework(draft: Draft) -> None:
    spec = draft.spec
    if spec.framework == "pytorch":
        return
    if draft.runs_our_trainer and not {"code", "command"} & draft.left_out:
        draft.refuse("framework", "Our trainer is for PyTorch.", "Bring your own with code or command.")
    if spec.backend:
        draft.refuse("backend", "This names a backend of PyTorch.", "Remove it.")
    if draft.size > MAX_PEERS:
        draft.refuse("nodes", f"{spec.framework} runs have at most {MAX_PEERS} pods.", "Use fewer, larger nodes.")
    if spec.framework == "tensorflow" and (spec.processes_per_node or 1) > 1:
        draft.refuse("processesPerNode", "One TensorFlow process drives all of a node's GPUs.", "Remove it.")
