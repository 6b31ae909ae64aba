"""Puts the schema check and every rule to bundles of objects."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from torchgang.checks.inputs.bundles import Bundle, Entry
from torchgang.checks.inputs.stream import LinesDown
from torchgang.checks.model.context import Context, Index, Target, describe
from torchgang.checks.model.pod_group import joined, joined_by
from torchgang.checks.model.unknown import UNKNOWN
from torchgang.errors import Finding, InputError, dotted, suggest
from torchgang.kube.catalog import Catalog
from torchgang.kube.gitops import APPLICATION, KUSTOMIZATION
from torchgang.kube.objects import FieldPath, Object, Unreadable, annotations_of, integer, kind_of, mapping, name_of
from torchgang.workloads import APIS, read_gang

from .rule import Fault
from .rules import RULES
from .schema import check_schemas

IGNORE = "torchgang.dev/ignore"
# The findings that come from reading the input, and not from a rule.
OTHER_RULES = {
    "schema": "A field is unknown, missing or of the wrong type. A warning where a webhook or a CRD may supply it.",
    "run": "A `Run` has a fault, as `torchgang render` reports it.",
    "unreadable": "A file is not YAML or JSON, passes a limit, or is a kustomization that cannot or may not be built.",
    "unrendered": "A document is a template, or a field that must be a number holds a placeholder. A warning.",
    "duplicate-key": "A mapping has a key twice, so the first value is lost. A warning.",
}
RULE_NAMES = [*(rule.name for rule in RULES), *OTHER_RULES]


@dataclass(frozen=True)
class CheckReport:
    findings: list[Finding]
    objects: int
    workloads: int
    unchecked: list[str]  # the kinds whose CRD is not on this machine

    @property
    def errors(self) -> int:
        return sum(finding.severity == "error" for finding in self.findings)


def require_rules(names: Collection[str]) -> None:
    for name in names:
        if name not in RULE_NAMES:
            raise InputError(f"There is no rule {name}. {suggest(name, RULE_NAMES)}")


def check_objects(objects: Sequence[Object], file: str) -> CheckReport:
    """For objects that we apply ourselves, which is server-side."""
    return check_bundles([Bundle([Entry(manifest, file) for manifest in objects])], ignored=["client-side-apply"])


def check_bundles(
    bundles: Sequence[Bundle],
    *,
    kubernetes_version: str | None = None,
    gitops: bool = False,
    ignored: Collection[str] = (),
) -> CheckReport:
    entries = {id(entry.manifest): entry for bundle in bundles for entry in bundle.entries}
    objects = [entry.manifest for entry in entries.values()]
    everything = Catalog(objects)
    index = Index(syncs=[*everything.all(APPLICATION), *everything.all(KUSTOMIZATION)])
    contexts = [_context(bundle, everything, index, gitops) for bundle in bundles]
    targets = [[Target(gang, context) for gang in context.gangs] for context in contexts]
    for target in (target for each in targets for target in each):
        _count(target, index)

    findings = [finding for bundle in bundles for finding in bundle.findings]
    explained = set()
    for bundle, context, own in zip(bundles, contexts, targets, strict=True):
        for name, about, fault in _faults(bundle, context, own):
            # What a controller would make is not written anywhere.
            manifest, path = fault.place if id(fault.place[0]) in entries else (about, ())
            explained.add((id(manifest), path))
            finding = Finding(
                rule=name, severity=fault.severity, message=fault.message.replace(UNKNOWN, "*"), fix=fault.fix
            )
            if name not in _silenced(about) | _silenced(manifest):
                findings.append(_placed(finding, entries[id(manifest)], path))
    unchecked: set[str] = set()
    for manifest, path, finding in check_schemas(objects, kubernetes_version, unchecked):
        if (id(manifest), path) not in explained and finding.rule not in _silenced(manifest):
            findings.append(_placed(finding, entries[id(manifest)], path))

    # Several pods often show one fault.
    distinct = {(each.file, each.line, each.rule, each.resource, each.message, each.field): each for each in findings}
    kept = [finding for finding in distinct.values() if finding.rule not in ignored]
    kept.sort(key=lambda finding: (finding.file or "", finding.line or 0, finding.rule))
    return CheckReport(kept, len(objects), sum(map(len, targets)), sorted(unchecked))


def _context(bundle: Bundle, everything: Catalog, index: Index, gitops: bool) -> Context:
    context = Context(Catalog((entry.manifest for entry in bundle.entries), everything), index, gitops)
    for entry in bundle.entries:
        manifest = entry.manifest
        if kind_of(manifest) in APIS:
            try:
                context.gangs.append(read_gang(manifest, context.catalog, uid=UNKNOWN))
            except Unreadable as reason:
                message, fix = f"No rule was put to this, because {reason}.", "Give a whole number."
                finding = Finding(rule="unrendered", severity="warning", message=message, fix=fix)
                bundle.findings += [_placed(finding, entry, ())] * ("unrendered" not in _silenced(manifest))
        elif kind_of(manifest) == ("", "Pod"):
            index.hosts.add(str(mapping(manifest, "spec").get("hostname", name_of(manifest))))
        if kind_of(manifest) not in APIS and (key := joined(mapping(manifest, "spec", "template") or manifest)):
            index.members[key] += integer(manifest, "spec", "replicas") or 1
    return context


def _count(target: Target, index: Index) -> None:
    for head in target.heads:
        index.callers.setdefault(head.partition(".")[0], set()).add(target.gang.name)
    for pod in target.firsts:
        index.hosts.add(pod.identity.hostname)
        if key := joined_by(pod.group):
            index.members[key] += pod.group.at_once


def _faults(bundle: Bundle, context: Context, targets: list[Target]) -> Iterator[tuple[str, Object, Fault]]:
    for target in targets:
        for rule in RULES:
            faults = rule.check_gang(target) if rule.check_gang else ()
            yield from ((rule.name, target.gang.manifest, fault) for fault in faults)
    for rule in RULES:
        for entry in bundle.entries:
            faults = rule.check_object(entry.manifest, context) if rule.check_object else ()
            yield from ((rule.name, entry.manifest, fault) for fault in faults)


def _silenced(manifest: Object) -> set[str]:
    return set(re.split(r"[\s,]+", annotations_of(manifest).get(IGNORE, "")))


def _placed(finding: Finding, entry: Entry, path: FieldPath) -> Finding:
    file, line = entry.locate(path)
    field = dotted(key for key in path if not isinstance(key, LinesDown))
    return replace(finding, file=file, line=line, resource=describe(entry.manifest), field=field)
