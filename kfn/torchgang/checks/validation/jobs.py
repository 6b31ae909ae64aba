"""The API server's validation of a Job's spec. Its pod template is validated as any other is."""

from torchgang.kube.objects import Object, dig, integer, mapping, mappings, sequence, text

from .fields import Refusal, Refusals, below, is_literal, not_negative, one_of

_COUNTS = ("parallelism", "completions", "backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished")


def refusals(spec: Object) -> Refusals:
    yield from not_negative(spec, *_COUNTS)
    yield from one_of(spec, "completionMode", ("Indexed", "NonIndexed"))
    yield from one_of(spec, "podReplacementPolicy", ("Failed", "TerminatingOrFailed"))
    for key in ("backoffLimitPerIndex", "successPolicy"):
        if key in spec and text(spec, "completionMode") in ("", "NonIndexed"):
            yield Refusal((key,), f"{key} is only for an Indexed Job", "Set `completionMode: Indexed`.")
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield Refusal(("maxFailedIndexes",), "maxFailedIndexes needs backoffLimitPerIndex", "Set that too.")
    most, completions = integer(spec, "maxFailedIndexes"), integer(spec, "completions")
    if most and completions is not None and most > completions:
        yield Refusal(("maxFailedIndexes",), "maxFailedIndexes is above completions", f"Use {completions} or less.")
    chosen = mapping(spec, "selector", "matchLabels")
    if spec.get("manualSelector") is not True and any(not key.endswith(("job-name", "-uid")) for key in chosen):
        yield Refusal(("selector",), "a Job makes its own selector", "Remove it.")
    if "podFailurePolicy" in spec:
        yield from _failure_policy(spec)


def _failure_policy(spec: Object) -> Refusals:
    pod = mapping(spec, "template", "spec")
    if text(pod, "restartPolicy") == "OnFailure":
        reason = "a podFailurePolicy needs restartPolicy: Never, and the pods' is OnFailure"
        yield Refusal(("template", "spec", "restartPolicy"), reason, "Set `restartPolicy: Never`.")
    if text(spec, "podReplacementPolicy") == "TerminatingOrFailed":
        yield Refusal(("podReplacementPolicy",), "with a podFailurePolicy it can only be Failed", "Remove it.")
    names = [text(each, "name") for key in ("containers", "initContainers") for each in mappings(pod, key)]
    for number, rule in enumerate(mappings(spec, "podFailurePolicy", "rules")):
        yield from below(("podFailurePolicy", "rules", number), _rule(rule, spec, names))


def _rule(rule: Object, spec: Object, containers: list[str]) -> Refusals:
    yield from one_of(rule, "action", ("FailJob", "FailIndex", "Ignore", "Count"))
    if text(rule, "action") == "FailIndex" and "backoffLimitPerIndex" not in spec:
        yield Refusal(("action",), "FailIndex needs backoffLimitPerIndex", "Set that, or use FailJob.")
    if bool(rule.get("onExitCodes")) == bool(rule.get("onPodConditions")):
        yield Refusal((), "a rule needs either onExitCodes or onPodConditions", "Give each a rule of its own.")
    yield from below(("onExitCodes",), one_of(mapping(rule, "onExitCodes"), "operator", ("In", "NotIn")))
    name = text(rule, "onExitCodes", "containerName")
    if name and name not in containers and all(map(is_literal, [name, *containers])):
        reason = f"the podFailurePolicy names {name}, which is no container"
        yield Refusal(("onExitCodes", "containerName"), reason, f"Use one of: {', '.join(containers)}.")
    codes = [code for code in sequence(rule, "onExitCodes", "values") if isinstance(code, int)]
    if codes != sorted(set(codes)):
        reason = "exit codes must be in ascending order, each once"
        yield Refusal(("onExitCodes", "values"), reason, f"Write {sorted(set(codes))}.")
    if 0 in codes and dig(rule, "onExitCodes", "operator") == "In":
        yield Refusal(("onExitCodes", "values"), "0 is no failure's exit code", "Remove it.")
