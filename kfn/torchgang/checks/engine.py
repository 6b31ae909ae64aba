"""Puts the schema check and every rule to bundles of objects."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from torchgang.checks.inputs.bundle import Bundle, Entry, Omission, Skipped
from torchgang.checks.inputs.fragments import keys_in
from torchgang.checks.inputs.stream import LinesDown
from torchgang.checks.inputs.templates import SIZES
from torchgang.checks.model.context import Context, Index, Target, describe
from torchgang.checks.model.pod_group import joined, joined_by
from torchgang.errors import Finding, InputError, dotted, suggest
from torchgang.kube.catalog import CONFIG_MAP, PVC, SERVICE, Catalog
from torchgang.kube.gitops import APPLICATION, KUSTOMIZATION
from torchgang.kube.objects import FieldPath, Object, Unreadable, annotations_of, integer, kind_of, mapping, name_of
from torchgang.workloads import APIS, read_gang
from torchgang.workloads.trainjob import is_runtime

from .rule import Fault, Rule
from .rules import NEED_SIZES, NEED_VALUES, RULES
from .schema import check_schemas, is_wrong_field
from .unknown import UNKNOWN

IGNORE = "torchgang.dev/ignore"
# The findings that come from reading the input, and not from a rule.
OTHER_RULES = {
    "schema": "A field is unknown, missing or of the wrong type. A warning where a webhook, an overlay or another "
    "release of the controller may make it right.",
    "run": "A `Run` has a fault, as `torchgang render` reports it.",
    "unreadable": "A file is not YAML or JSON, passes a limit, or is a kustomization or a chart that cannot or may not "
    "be built.",
    "unrendered": "A file that you name is a template, or has a placeholder where a number must be. A warning.",
    "duplicate-key": "A mapping has a key twice, so the first value is lost. A warning.",
}
RULE_NAMES = [*(rule.name for rule in RULES), *OTHER_RULES]
_WORKLOAD_NAMES = {kind for _, kind in APIS} - {"StatefulSet"}
_TRAINING_GROUPS = re.compile(r"kubeflow\.org|volcano\.sh|(kueue|jobset|scheduling)\.x-k8s\.io")


@dataclass(frozen=True)
class CheckReport:
    findings: list[Finding]
    objects: int
    workloads: int
    unchecked: list[str]  # the kinds whose CRD is not on this machine
    skipped: list[Skipped]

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
    check = _Check(bundles, gitops)
    for scope in check.scopes:
        check.put_rules(scope)
    unchecked = check.put_schemas(kubernetes_version)
    findings = [finding for finding in _distinct(bundles) if finding.rule not in ignored]
    findings.sort(key=lambda finding: (finding.file or "", finding.line or 0, finding.rule))
    skipped = {(each.file, each.reason.name): each for bundle in bundles for each in bundle.skipped}
    workloads = sum(len(scope.targets) for scope in check.scopes)
    return CheckReport(
        findings, len(check.entries), workloads, sorted(unchecked), [skipped[key] for key in sorted(skipped)]
    )


@dataclass
class _Scope:
    bundle: Bundle
    context: Context  # with all the input to look names up in
    near: Context  # with only what is surely applied beside it
    targets: list[Target] = field(default_factory=list)


class _Check:
    """Leaves its findings in the bundles."""

    def __init__(self, bundles: Sequence[Bundle], gitops: bool) -> None:
        self.entries = {id(entry.manifest): (bundle, entry) for bundle in bundles for entry in bundle.entries}
        self.explained: set[tuple[int, FieldPath]] = set()
        everything = Catalog(entry.manifest for _, entry in self.entries.values())
        self.index = Index(syncs=[*everything.all(APPLICATION), *everything.all(KUSTOMIZATION)])
        # A file with a workload of its own may be an alternative to the one beside it.
        shared: dict[str | None, list[Object]] = defaultdict(list)
        for bundle in bundles:
            if bundle.directory is not None and not any(_has_pods(each.manifest) for each in bundle.entries):
                shared[bundle.directory] += [entry.manifest for entry in bundle.entries]
        beside = {key: (Catalog(objects), Catalog(objects, everything)) for key, objects in shared.items()}
        self.scopes = []
        self.training: set[int] = set()
        self.with_training: set[int | str] = set()
        for bundle in bundles:
            near, wide = beside.get(bundle.directory, (None, everything))
            own = [entry.manifest for entry in bundle.entries]
            context = Context(Catalog(own, wide), self.index, gitops, bundle.is_template)
            self.scopes.append(_Scope(bundle, context, replace(context, catalog=Catalog(own, near))))
            for entry in bundle.entries:
                with _guard(bundle, entry):
                    self._read(self.scopes[-1], entry)

    def _read(self, scope: _Scope, entry: Entry) -> None:
        manifest, index = entry.manifest, self.index
        if kind_of(manifest) not in APIS:
            if kind_of(manifest) == ("", "Pod"):
                index.hosts.add(str(mapping(manifest, "spec").get("hostname", name_of(manifest))))
            if key := joined(mapping(manifest, "spec", "template") or manifest):
                index.members[key] += integer(manifest, "spec", "replicas") or 1
            if _hides_pods(manifest):
                scope.bundle.skipped.append(Skipped(entry.file, Omission.OTHER_KIND, describe(manifest)))
            return
        try:
            gang = read_gang(manifest, scope.context.catalog, uid=UNKNOWN)
        except Unreadable as reason:
            self.training.add(id(manifest))
            message, fix = f"Few rules were put to this, because {reason}.", "Give a whole number."
            self._add(Finding(rule="unrendered", severity="warning", message=message, fix=fix), manifest)
            return
        scope.context.gangs.append(gang)
        scope.targets.append(target := Target(gang, scope.context))
        if _may_train(target):
            self.training.add(id(manifest))
            self.with_training.add(_place_of(scope.bundle))
        for head in () if scope.bundle.is_base else target.heads:
            index.callers.setdefault(head.partition(".")[0], set()).add(gang.name)
        for pod in target.firsts:
            index.hosts.add(pod.identity.hostname)
            if key := joined_by(pod.group):
                index.members[key] += pod.group.at_once
        if gang.partial:
            scope.bundle.skipped.append(Skipped(entry.file, Omission.NO_RUNTIME))
        if any(command.is_unread for pod in target.firsts for command in pod.commands):
            scope.bundle.skipped.append(Skipped(entry.file, Omission.SCRIPT))

    def put_rules(self, scope: _Scope) -> None:
        for target in scope.targets:
            manifest = target.gang.manifest
            _, entry = self.entries[id(manifest)]
            for rule in RULES:
                if rule.check_gang and not (entry.has_assumed_size and rule.name in NEED_SIZES):
                    with _guard(scope.bundle, entry):
                        self._note(scope, rule, manifest, list(rule.check_gang(target)), is_gang=True)
        for entry in scope.bundle.entries:
            with _guard(scope.bundle, entry):
                for rule in _OBJECT_RULES:
                    assert rule.check_object
                    faults = list(rule.check_object(entry.manifest, scope.context))
                    self._note(scope, rule, entry.manifest, faults, is_gang=False)

    def _note(self, scope: _Scope, rule: Rule, about: Object, faults: list[Fault], *, is_gang: bool) -> None:
        proven = _proven_nearby(scope, rule, about, is_gang) if any(fault.proven for fault in faults) else set()
        said = set()
        for fault in faults:
            # What a controller would make is not written anywhere.
            manifest, path = fault.place if id(fault.place[0]) in self.entries else (about, ())
            self.explained.add((id(manifest), path))
            if fault.proven and fault.message not in proven:
                message = f"{fault.message} That holds only if an object of another file is applied with this."
                fault = replace(fault, message=message, proven=False)
            message = fault.message.replace(UNKNOWN, "*")
            # Several groups of pods often have one weakness.
            if rule.name not in silenced(about) and (fault.proven or not is_gang or message not in said):
                fix = fault.fix.replace(UNKNOWN, "*")
                finding = Finding(rule=rule.name, severity=fault.severity, message=message, fix=fix)
                self._add(finding, manifest, path, about)
            said.add(message)

    def put_schemas(self, kubernetes_version: str | None) -> set[str]:
        unchecked: set[str] = set()
        objects = [entry.manifest for _, entry in self.entries.values()]
        for manifest, path, found in check_schemas(objects, kubernetes_version, unchecked):
            if isinstance(found, Exception):
                bundle, entry = self.entries[id(manifest)]
                bundle.fail(entry.file, found)
            elif (id(manifest), path) not in self.explained:
                self._add(found, manifest, path)
        return unchecked

    def _add(self, finding: Finding, manifest: Object, path: FieldPath = (), about: Object | None = None) -> None:
        if finding.rule in silenced(manifest):
            return
        bundle, entry = self.entries[id(about or manifest)]
        is_guess = entry.is_guess or bundle.is_base or (bundle.lacks_values and finding.rule in NEED_VALUES)
        is_ours = self._concerns_training(bundle, entry.manifest)
        # Of other objects only a field that is plainly wrong is worth a word.
        if not (is_ours or is_wrong_field(finding)) or (entry.has_assumed_size and path[-1:] and path[-1] in SIZES):
            return
        if is_guess or not is_ours:
            finding = replace(finding, severity="warning")
        file, line = self.entries[id(manifest)][1].locate(path)
        name = dotted(key for key in path if not isinstance(key, LinesDown))
        bundle.findings.append(replace(finding, file=file, line=line, resource=describe(manifest), field=name))

    def _concerns_training(self, bundle: Bundle, manifest: Object) -> bool:
        group, name = kind = kind_of(manifest)
        is_used = kind in (SERVICE, CONFIG_MAP, PVC) and _place_of(bundle) in self.with_training
        is_workload = id(manifest) in self.training or name in _WORKLOAD_NAMES
        return bundle.is_named or is_used or is_workload or bool(_TRAINING_GROUPS.search(group))


_OBJECT_RULES = [rule for rule in RULES if rule.check_object]


@contextlib.contextmanager
def _guard(bundle: Bundle, entry: Entry) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        bundle.fail(entry.file, error)


def _place_of(bundle: Bundle) -> int | str:
    return id(bundle) if bundle.directory is None else bundle.directory


def _has_pods(manifest: Object) -> bool:
    return kind_of(manifest) in (*APIS, ("", "Pod"), ("apps", "Deployment"))


def _hides_pods(manifest: Object) -> bool:
    """A CronJob, or a custom resource such as a RayJob."""
    group, name = kind_of(manifest)
    is_custom = "." in group and not is_runtime(manifest)
    return (is_custom or name == "CronJob") and "containers" in keys_in(manifest)


def _may_train(target: Target) -> bool:
    """Most StatefulSets are databases."""
    return not target.gang.api.never_ends or any(pod.gpus for pod in target.firsts) or target.trains


def _proven_nearby(scope: _Scope, rule: Rule, about: Object, is_gang: bool) -> set[str]:
    """The messages of the errors that remain when unrelated files are left out."""
    faults: list[Fault] = []
    if is_gang and rule.check_gang:
        with contextlib.suppress(Unreadable):
            faults += rule.check_gang(Target(read_gang(about, scope.near.catalog, uid=UNKNOWN), scope.near))
    elif rule.check_object:
        faults += rule.check_object(about, scope.near)
    return {fault.message for fault in faults if fault.proven}


def _distinct(bundles: Sequence[Bundle]) -> Iterator[Finding]:
    """Each fault once, as an error if any bundle proves it. Templates go to the closing line."""
    kept: dict[object, Finding] = {}
    overlaid = {(each.file, each.line, each.rule) for one in bundles if not one.is_base for each in one.findings}
    for bundle in bundles:
        for each in bundle.findings:
            key: object = each.file, each.line, each.rule, each.resource, each.message, each.field
            if each.rule == "unrendered":
                bundle.skipped.append(Skipped(each.file or "", Omission.TEMPLATE, each.message))
                key = each.file if bundle.is_named else None
            is_repeated = bundle.is_base and (each.file, each.line, each.rule) in overlaid
            if key and not is_repeated and (key not in kept or each.severity == "error"):
                kept[key] = each
    yield from kept.values()


def silenced(manifest: Object) -> set[str]:
    return set(re.split(r"[\s,]+", annotations_of(manifest).get(IGNORE, "")))
