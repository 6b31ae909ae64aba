"""The admission webhook of JobSet, Volcano, Kubeflow Trainer or the training operator would refuse the object, although
its schema allows it. Or the webhook would let it pass, and the controller would fail on it. A warning where only newer
releases refuse it."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.checks.validation import operators
from torchgang.kube.objects import Object, dig
from torchgang.workloads.webhooks import newer_refusals, refusals

_FIX = "Change it, or what it refers to."


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    for path, reason in refusals(manifest, context.catalog):
        value = dig(manifest, *path)
        # gang-too-large says more about that one.
        if path != ("spec", "minAvailable") and is_known(reason) and (not isinstance(value, str) or is_known(value)):
            yield Fault(
                (manifest, path),
                f"The controller cannot run this: {reason.rstrip('.')}.",
                _FIX,
            )
    for path, reason in newer_refusals(manifest, context.catalog):
        yield Fault((manifest, path), f"Since Trainer 2.3 this is refused: {reason}.", _FIX, proven=False)
    for each in operators.refusals(manifest):
        yield Fault((manifest, each.path), f"The operator refuses this: {each.reason}.", each.fix, each.proven)
