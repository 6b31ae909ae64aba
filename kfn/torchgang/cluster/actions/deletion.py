"""What `torchgang delete` takes away: which revisions, and with --purge which directories."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from click import UsageError

from torchgang.cluster.model.owners import note_owner_of_files, owner_of_files, whoami
from torchgang.cluster.model.revisions import MARGIN_SECONDS, Revision, all_revisions, check_name, current, named, older
from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import Object, is_going
from torchgang.programs.kubectl import Kubectl

from .delete import delete_workloads, dependents
from .files import open_volume
from .helper_pod import NoVolume, RunVolume, output_of
from .in_use import refuse_if_in_use

# By run, in the order given.
Doomed = dict[str, list[Revision]]


@dataclass(frozen=True, kw_only=True)
class Deletion:
    doomed: Doomed
    kept: list[Revision]
    directories: dict[str, str]  # by run
    outputs: dict[str, RunVolume]  # of the runs to purge
    must_exist: bool

    @property
    def live(self) -> list[str]:
        return [revision.name for own in self.doomed.values() for revision in own if not revision.is_over]


def by_name(kubectl: Kubectl, everything: list[Revision], names: Sequence[str], *, purge: bool) -> Doomed:
    doomed: Doomed = {}
    for name in names:
        is_gone = not any(name in (each.run, each.name) for each in everything)
        # kubectl may have deleted the workload alone.
        has_remains = is_gone and (purge or dependents(kubectl, {name: []}, everything))
        found = [] if has_remains else named(kubectl, everything, name)
        run = check_name(found[0].run if found else name)
        if purge and run != name:
            one = f", and for this one alone add --experiment {found[0].experiment}" * bool(found[0].experiment)
            raise UsageError(f"--purge removes the files of all the revisions. Name the run, {run}{one}.")
        doomed[run] = [each for each in everything if each.run == run and (run in names or each.name in names)]
    return doomed


def swept(
    everything: list[Revision], say: Callable[[str], None], others: Mapping[str, str], *, finished: bool, old: bool
) -> Doomed:
    """A run that was stopped has not finished. `others` has the owner of each run that is not the user's."""
    doomed: Doomed = {}
    for run in dict.fromkeys(check_name(revision.run) for revision in everything):
        own = [revision for revision in everything if revision.run == run]
        has_ended = all(each.has_succeeded or each.failure for each in current(own))
        if finished and not (has_ended and all(each.is_over for each in own)):
            continue
        if not old and (manager := _manager(own)):
            say(f"{manager} manages {run}, which stays. Commit its removal.")
        elif run in others:
            say(f"{run} belongs to {one_line(others[run])}, and stays. --any-owner would take it too.")
        else:
            doomed[run] = own
    return doomed


def plan(
    kubectl: Kubectl,
    everything: list[Revision],
    chosen: Doomed,
    *,
    old: bool,
    purge: bool,
    experiment: str | None,
    pvc: str | None,
) -> Deletion:
    directories = {run: run if experiment is None else f"{run}/{check_name(experiment)}" for run in chosen}
    outputs = {run: output_of(kubectl, own[-1] if own else None, pvc) for run, own in chosen.items() if purge}
    doomed: Doomed = {}
    for run, own in chosen.items():
        own = [each for each in older(own) if each.is_over] if old else own
        doomed[run] = own = [each for each in own if experiment in (None, each.experiment)]
        if not old and (manager := _manager(own)):
            raise InputError(f"{manager} manages {own[-1].name} and would make it again. Commit the run's removal.")
    going = [revision for own in doomed.values() for revision in own]
    kept = [revision for revision in everything if not any(revision is each for each in going)]
    for run, output in outputs.items():
        refuse_if_in_use(kubectl, kept, output, [directories[run]])
    must_exist = experiment is not None and not going
    return Deletion(doomed=doomed, kept=kept, directories=directories, outputs=outputs, must_exist=must_exist)


def carry_out(kubectl: Kubectl, plan: Deletion) -> tuple[list[Object], list[Object]]:
    """Returns the workloads, and the other objects."""
    # The pods go first, since they need the rest while they save.
    workloads = delete_workloads(kubectl, [revision for own in plan.doomed.values() for revision in own])
    kubectl.delete(rest := dependents(kubectl, plan.doomed, plan.kept), seconds=MARGIN_SECONDS)
    return workloads, rest


def purge(kubectl: Kubectl, plan: Deletion, image: str | None) -> Iterator[tuple[str, bool]]:
    """Each directory, and whether it was there."""
    # One pod serves all the runs that share a volume and a user.
    alike: dict[str, list[str]] = {}
    for run, output in plan.outputs.items():
        alike.setdefault(str([output.source, output.template["spec"].get("securityContext")]), []).append(run)
    for runs in alike.values():
        with open_volume(kubectl, plan.outputs[runs[0]], image, writes=True) as files:
            found = (files.require if plan.must_exist else files.look)(*(plan.directories[run] for run in runs))
            files.remove(*(each.path for each in found))
        pvc = plan.outputs[runs[0]].read_pvc(kubectl)
        for run in (run for run in runs if plan.directories[run] == run):
            note_owner_of_files(kubectl, pvc, run, None)
        yield from ((each.path, each.kind != "absent") for each in found)


def without_a_run(kubectl: Kubectl, pvc: str | None, image: str | None) -> list[str]:
    """The directories on the output volume whose runs have been deleted, but for other people's."""
    runs = {each.run for each in all_revisions(kubectl)}
    with contextlib.suppress(NoVolume):
        with open_volume(kubectl, output := output_of(kubectl, None, pvc), image, writes=False) as files:
            names = [name for name in files.runs() if name not in runs and name.isprintable()]
        claim = output.read_pvc(kubectl)
        return [name for name in names if not (owner := owner_of_files(claim, name)) or owner == whoami(kubectl)]
    return []


def _manager(revisions: list[Revision]) -> str | None:
    """GitOps has already let go of an old revision, and of one that it is deleting."""
    newest = revisions[-1].workloads if revisions else []
    return gitops_tool(*newest, tracked=True) if newest and not is_going(newest[0]) else None
