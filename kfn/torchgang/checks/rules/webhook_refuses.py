"""The admission webhook of JobSet, Volcano or Kubeflow Trainer would refuse the object, although its schema allows
it. Or the webhook would let it pass, and the API server would refuse what the controller makes of it."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.model.unknown import is_known
from torchgang.checks.rule import Fault
from torchgang.kube.objects import Object, dig
from torchgang.workloads.webhooks import refusals


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    for path, reason in refusals(manifest, context.catalog):
        value = dig(manifest, *path)
        # gang-too-large says more about that one.
        if path != ("spec", "minAvailable") and is_known(reason) and (not isinstance(value, str) or is_known(value)):
            yield Fault(
                (manifest, path), f"The controller cannot run this: {reason.rstrip('.')}.", "Correct the field."
            )
