"""The API server's validation of a pod template, as far as training manifests meet it."""

from collections.abc import Collection

from torchgang.kube.objects import FieldPath, Object, dig, mapping, mappings, sequence, text

from . import containers
from .fields import Refusal, Refusals, below, dns_label, labels, one_of, unique

_REQUIRED, _PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_HOST_PATHS = ("DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice")


def refusals(template: Object, supplied: Collection[str] = ()) -> Refusals:
    """`supplied` names the volumes that a controller adds."""
    yield from labels(template, "metadata", "labels")
    yield from below(("spec",), _pod(mapping(template, "spec"), supplied))


def _pod(pod: Object, supplied: Collection[str]) -> Refusals:
    if not pod.get("containers"):
        yield Refusal(("containers",), "the pod has no containers", "List them here.")
    volumes = mappings(pod, "volumes")
    names = [text(volume, "name") for volume in volumes]
    yield from unique(names, ("volumes",), "name", "volumes")
    for number, volume in enumerate(volumes):
        yield from below(("volumes", number), _volume(volume))
    taken: list[str] = []
    for key in ("containers", "initContainers"):
        for number, container in enumerate(mappings(pod, key)):
            if (name := text(container, "name")) and name in taken:
                yield Refusal((key, number, "name"), f"two containers have the name {name}", "Change one.")
            taken.append(name)
            paths = [text(mount, "mountPath") for mount in mappings(container, "volumeMounts")]
            yield from unique(paths, (key, number, "volumeMounts"), "mountPath", "mounts")
            if container:
                yield from below((key, number), containers.refusals(container, pod, [*names, *supplied]))
    yield from one_of(pod, "restartPolicy", ("Never", "OnFailure", "Always"))
    yield from one_of(pod, "dnsPolicy", ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"))
    if text(pod, "dnsPolicy") == "None" and not dig(pod, "dnsConfig", "nameservers"):
        yield Refusal(("dnsPolicy",), "dnsPolicy None needs name servers", "List them in dnsConfig.nameservers.")
    yield from dns_label(pod, "hostname")
    yield from dns_label(pod, "subdomain")
    yield from labels(pod, "nodeSelector")
    for number, toleration in enumerate(mappings(pod, "tolerations")):
        yield from below(("tolerations", number), _toleration(toleration))
    yield from below(("affinity",), _affinity(mapping(pod, "affinity")))


def _volume(volume: Object) -> Refusals:
    yield from dns_label(volume, "name")
    if len(sources := [key for key, value in volume.items() if isinstance(value, dict)]) > 1:
        yield Refusal((sources[1],), f"the volume {text(volume, 'name')} has several sources", "Keep only one.")
    yield from below(("hostPath",), one_of(mapping(volume, "hostPath"), "type", _HOST_PATHS))
    for source in ("configMap", "secret", "projected"):
        if isinstance(mode := dig(volume, source, "defaultMode"), int) and mode > 0o777:
            fix = "Write it in octal with a leading zero, as in 0755."
            yield Refusal((source, "defaultMode"), f"{mode} is decimal, and above the largest mode, 0777", fix)


def _toleration(toleration: Object) -> Refusals:
    yield from one_of(toleration, "operator", ("Equal", "Exists", "Lt", "Gt"))
    yield from one_of(toleration, "effect", ("NoSchedule", "PreferNoSchedule", "NoExecute"))
    exists = text(toleration, "operator") == "Exists"
    if exists and text(toleration, "value"):
        yield Refusal(("value",), "a toleration with the operator Exists has a value", "Remove it, or use Equal.")
    if toleration and not exists and not text(toleration, "key"):
        yield Refusal((), "a toleration with no key needs the operator Exists", "Give a key, or that operator.")
    if "tolerationSeconds" in toleration and text(toleration, "effect") != "NoExecute":
        yield Refusal(("tolerationSeconds",), "tolerationSeconds needs the effect NoExecute", "Remove it.")


def _affinity(affinity: Object) -> Refusals:
    path: FieldPath = ("nodeAffinity", _REQUIRED, "nodeSelectorTerms")
    terms = [(*path, number) for number in range(len(sequence(affinity, *path)))]
    preferred = range(len(sequence(affinity, "nodeAffinity", _PREFERRED)))
    for term in terms + [("nodeAffinity", _PREFERRED, number, "preference") for number in preferred]:
        yield from below(term, _expressions(mapping(affinity, *term), (*_OPERATORS, "Gt", "Lt")))
    for key in ("podAffinity", "podAntiAffinity"):
        for number, each in enumerate(mappings(affinity, key, _REQUIRED)):
            path = (key, _REQUIRED, number)
            yield from below((*path, "labelSelector"), _expressions(mapping(each, "labelSelector"), _OPERATORS))
            if not text(each, "topologyKey"):
                yield Refusal((*path, "topologyKey"), "the term has no topologyKey", "Use kubernetes.io/hostname.")


def _expressions(selector: Object, operators: Collection[str]) -> Refusals:
    for number, expression in enumerate(mappings(selector, "matchExpressions")):
        path, operator = ("matchExpressions", number), text(expression, "operator")
        yield from below(path, one_of(expression, "operator", operators))
        if operator in _OPERATORS and bool(expression.get("values")) != operator.endswith("In"):
            wanted = "values" if operator.endswith("In") else "no values"
            yield Refusal((*path, "operator"), f"the operator {operator} takes {wanted}", "Change one of the two.")
