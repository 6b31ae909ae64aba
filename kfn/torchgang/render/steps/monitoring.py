"""`notify` and `metrics`: how a run tells others of itself."""

from torchgang.render.draft import Draft, extend, put
from torchgang_runtime import contract


def set_notification(draft: Draft) -> None:
    if notify := draft.spec.notify:
        # Optional, so that a Secret which has gone keeps no pod from starting. The launcher warns of it.
        source = {"secretKeyRef": {"name": notify.secret, "key": "url", "optional": True}}
        put(draft.container["env"], {"name": contract.WEBHOOK_URL, "valueFrom": source})
        draft.set_env(contract.NOTIFY, "true")
        if (most := draft.job["spec"].get("backoffLimitPerIndex")) is not None:
            count_tries_by(draft, "batch.kubernetes.io/job-index-failure-count", most)


def count_tries_by(part: Draft, annotation: str, most: int) -> None:
    """For `notify`. Each controller counts a pod's failures in an annotation of its own."""
    if part.spec.notify:
        part.env_from_pod(contract.FAILED_TRIES, f"annotations['{annotation}']")
        part.set_env(contract.MOST_FAILED_TRIES, str(most))


def serve_metrics(draft: Draft) -> None:
    if (metrics := draft.spec.metrics) is None:
        return
    draft.set_env(contract.METRICS_PORT, str(metrics.port))
    put(draft.container.setdefault("ports", []), {"name": "metrics", "containerPort": metrics.port})
    for policy in (each for each in draft.with_role("gang") if each["kind"] == "NetworkPolicy"):
        extend(policy["spec"], "ingress", [{"ports": [{"port": metrics.port, "protocol": "TCP"}]}])
