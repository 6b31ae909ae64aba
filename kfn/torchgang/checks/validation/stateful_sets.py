"""The API server's validation of a StatefulSet's spec, beside that of any pod template."""

from torchgang.kube.objects import Object, mapping, text, text_map

from .fields import Refusal, Refusals, is_literal, one_of


def refusals(spec: Object) -> Refusals:
    yield from one_of(spec, "podManagementPolicy", ("OrderedReady", "Parallel"))
    pod = mapping(spec, "template", "spec")
    if text(pod, "restartPolicy") in ("Never", "OnFailure"):
        reason = "a StatefulSet's restartPolicy can only be Always"
        yield Refusal(("template", "spec", "restartPolicy"), reason, "Use an Indexed Job for pods that finish.")
    if "activeDeadlineSeconds" in pod:
        yield Refusal(("template", "spec", "activeDeadlineSeconds"), "a StatefulSet has no deadline", "Remove it.")
    labels = text_map(spec, "template", "metadata", "labels")
    for key, value in text_map(spec, "selector", "matchLabels").items():
        if labels.get(key) != value and all(map(is_literal, [key, value, labels.get(key, "")])):
            reason = f"the selector asks for {key}={value}, which the pods lack"
            yield Refusal(("selector", "matchLabels", key), reason, "Add that label to the template.")
