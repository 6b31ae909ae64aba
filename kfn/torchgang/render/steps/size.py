"""How many nodes and processes there are, and how long they may run."""

from torchgang.render.draft import Draft
from torchgang.render.steps.gpus import gpu_count


def set_size(draft: Draft) -> None:
    spec, job = draft.spec, draft.job["spec"]
    if spec.nodes is not None:
        job["parallelism"] = spec.nodes
    if spec.active_deadline_seconds is not None:
        job["activeDeadlineSeconds"] = spec.active_deadline_seconds
    if spec.suspend:
        job["suspend"] = True

    gpus = gpu_count(draft)
    processes = spec.processes_per_node
    if processes is not None and 0 < gpus < processes and spec.framework == "pytorch" and spec.backend != "gloo":
        message = f"{processes} processes cannot share {gpus} GPUs: NCCL needs one for each."
        draft.refuse("processesPerNode", message, "Leave it out, or raise gpu.count.")
    if processes is not None and processes < gpus and spec.framework != "tensorflow":
        message = f"Each node has {gpus} GPUs and {processes} processes."
        draft.warn("processesPerNode", message, "Leave it out, unless a process drives several GPUs.")
    if processes is not None or spec.gpu.count is not None:
        draft.set_env("PET_NPROC_PER_NODE", str(processes or gpus or 1))
