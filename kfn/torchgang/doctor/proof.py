"""A short run on the cluster's own nodes and volume, of which nothing is left afterwards."""

import collections
import contextlib
import json
import secrets
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from torchgang import package
from torchgang.cluster.actions import deletion, submit
from torchgang.cluster.actions.helper_pod import volume_of
from torchgang.cluster.actions.logs import Logs
from torchgang.cluster.diagnose.outcome import WaitExplainer, failure_of
from torchgang.cluster.model.owners import whoami
from torchgang.cluster.model.revisions import MARGIN_SECONDS, OWNER, all_revisions, find
from torchgang.cluster.model.surroundings import STORAGE_CLASSES, readable
from torchgang.errors import InputError
from torchgang.format import counted, file_size, one_line
from torchgang.kube import manifests
from torchgang.kube.catalog import PVC
from torchgang.kube.manifests import Manifest
from torchgang.kube.node_matching import barring_taints, matches
from torchgang.kube.objects import Object, kind_of, name_of, text, texts
from torchgang.kube.resources import gpus_of, gpus_on
from torchgang.programs.kubectl import Kubectl, reference

from .verdict import Verdict

# Given more overrides, the objects of the user's Run.
Renderer = Callable[[Sequence[str]], list[Manifest]]

PREFIX = "doctor: "
MOST_SECONDS = 1800  # a new node and a large image included
BYTES_PER_PARAMETER = 12  # in fp32, with Adam
_SCRIPTS = (Path(__file__).with_name("probe.py"), package.ROOT / "examples/bandwidth/src/all_reduce.py")


class Proof:
    def __init__(
        self, kubectl: Kubectl, render: Renderer, say: Callable[[str], None], nodes: list[Object] | None
    ) -> None:
        """`nodes` are all that there will be, if that is known."""
        self._kubectl, self._say, self._name = kubectl, say, f"torchgang-doctor-{secrets.token_hex(3)}"
        usual = render([])
        revision = submit.revisions_in(usual)[0]
        output = volume_of(revision, "output")
        wanted = next((each for each in usual if kind_of(each) == PVC and name_of(each) == output.claim), None)
        pvc = output.read_pvc(kubectl)
        group = revision.pod_groups[0][1]
        eligible = [
            each
            for each in nodes or ()
            if matches(each, group.pod)
            and not barring_taints(each, group.pod)
            and gpus_on(each) >= gpus_of(group.container)
        ]
        is_apart = texts(pvc or wanted, "spec", "accessModes") != ["ReadWriteOnce"] and len(eligible) != 1

        settings: dict[str, object] = {"metadata.name": self._name, "activeDeadlineSeconds": MOST_SECONDS}
        settings |= {"launcher.maxRestarts": 0, "notify": None, "params": {"gpus": gpus_of(group.container)}}
        # It reads no data.
        settings["storage.data"] = {"claimName": "unused"}
        settings["podPatch.spec.volumes"] = [{"name": "data", "persistentVolumeClaim": None, "emptyDir": {}}]
        # A PVC of its own, since another run might begin to use the usual one before this is deleted.
        if wanted and not pvc and not text(wanted, "spec", "volumeName"):
            settings["storage.output.claimName"] = self._name
            settings["storage.output.size"] = text(wanted, "spec", "resources", "requests", "storage")
        if is_apart:
            own = {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": {manifests.RUN: self._name}},
            }
            settings["podPatch.spec.affinity.podAntiAffinity"] = {
                "requiredDuringSchedulingIgnoredDuringExecution": [own]
            }
        with tempfile.TemporaryDirectory() as directory:
            for script in _SCRIPTS:
                shutil.copy(script, directory)
            settings["code"] = {"dir": directory, "entrypoint": _SCRIPTS[0].name}
            self._objects = render([f"{field}={json.dumps(value)}" for field, value in settings.items()])
        self._revision = submit.revisions_in(self._objects)[0]
        volumes = (each for each in self._objects if each["kind"] in ("PersistentVolume", PVC[1]) and not pvc)
        self._made = [each for each in volumes if not kubectl.get_named(f"{each['kind'].lower()}s", name_of(each))]

    def describe(self) -> str:
        group = self._revision.pod_groups[0][1]
        gpus = gpus_of(group.container)
        volume = volume_of(self._revision, "output").claim or "the bucket"
        for pvc in (each for each in self._made if kind_of(each) == PVC):
            size, kind = text(pvc, "spec", "resources", "requests", "storage"), text(pvc, "spec", "storageClassName")
            volume = f"a new PVC of {size} and {f'the class {kind}' if kind else 'the default class'}"
            classes = readable(self._kubectl, STORAGE_CLASSES) or ()
            if any((name_of(each), each.get("reclaimPolicy")) == (kind, "Retain") for each in classes):
                volume += ", whose empty PersistentVolume that class retains until an administrator deletes it"
        return (
            f"The run {self._name} takes 2 pods with {counted(gpus, 'GPU') if gpus else 'no GPU'} each in the "
            f"namespace {self._kubectl.namespace}, for under five minutes once they have their nodes and "
            f"{text(group.container, 'image')}. It writes up to 1 GiB to {volume}, and stops one of its pods. "
            "Then all that it has made is removed."
        )

    def run(self) -> Generator[Verdict, None, None]:
        kubectl, facts = self._kubectl, dict[str, Any]()
        plan = submit.plan(kubectl, submit.noting(self._objects, OWNER, whoami(kubectl)))
        submit.dry_run(kubectl, plan)
        said: collections.deque[str] = collections.deque(maxlen=20)
        try:
            submit.carry_out(kubectl, plan)
            logs = Logs(kubectl, find(kubectl, self._name))
            with contextlib.closing(logs.follow(WaitExplainer(kubectl, self._say))) as lines:
                for line in lines:
                    said.append(line.text)
                    _, is_ours, told = line.text.partition(PREFIX)
                    news = json.loads(told) if is_ours and told.startswith("{") else {}
                    if "waits_at" in news and "waits_at" not in facts:
                        victim = [pod.name for pod in logs.pods if pod.is_active][-1]
                        kubectl.run("delete", "pod", victim, "--wait=false")
                    facts |= news
                    yield from verdicts(news, facts)
            if failure := failure_of(kubectl, self._name, logs.revision, logs.pods):
                self._say("\n".join(["The run's log ends:", *(f"  {one_line(each)}" for each in said)]))
                yield Verdict("training", "missing", failure)
            elif "has_same_bits" not in facts:
                yield Verdict("training", "unchecked", "The run has finished, but its log could not be read.")
        finally:
            self._tidy(has_files=bool(said))

    def _tidy(self, *, has_files: bool) -> None:
        kubectl = self._kubectl
        self._say(f"Removing {self._name}.")
        try:
            everything = all_revisions(kubectl)
            doomed = {self._name: [each for each in everything if each.run == self._name]}
            plan = deletion.plan(kubectl, everything, doomed, old=False, purge=has_files, experiment=None, pvc=None)
            deletion.carry_out(kubectl, plan)
            list(deletion.purge(kubectl, plan, None))
            kubectl.delete(self._made, seconds=MARGIN_SECONDS)
        except (InputError, KeyboardInterrupt) as error:
            made = "".join(f" and `kubectl delete {reference(each)}{kubectl.flags}`" for each in self._made)
            fix = f"`torchgang delete --purge {self._name}{kubectl.flags}`{made} remove the rest."
            raise InputError(f"not all of {self._name} is removed. {error} {fix}") from None


def verdicts(news: dict[str, Any], facts: dict[str, Any]) -> Iterator[Verdict]:
    """Of one line of the run's. `facts` are those of all the lines so far."""
    if "gigabits" in news:
        where = f"{'between' if news['nodes'][1:] else 'within the one node'} {' and '.join(news['nodes'])}"
        message = f"All-reduce runs at {news['gigabits']:.2f} Gbit/s over {', '.join(news['transports'])}, {where}."
        is_slow = any("Socket" in each for each in news["transports"])
        fix = "That is TCP. If the machines have a faster network, set `network: fast`." * is_slow
        yield Verdict("network", "ok", message, fix)
    if volume := news.get("volume"):
        yield from _of_volume(volume, news["save_seconds"])
    if "has_same_bits" in news and not facts.keys() >= {"waits_at", "resumed_at"}:
        message = "The run lost a pod before it had measured all, or had finished before a pod was stopped."
        yield Verdict("recovery", "unchecked", message, "Try again.")
    elif "has_same_bits" in news:
        pause, lost = facts["resumed_by"] - facts["waited_until"], facts["waits_at"] + 1 - facts["resumed_at"]
        message = f"A stopped pod paused the run for {pause:.0f} s, until its replacement trained."
        message += f" {counted(lost, 'step')} had to be taken again." if lost else " No step was lost."
        fix = (
            "See that pods get their grace period."
            if lost
            else "With `minNodes` or `spares`, a run does not wait for the new pod."
        )
        yield Verdict("recovery", "missing" if lost else "ok", message, fix)
        if news["has_same_bits"]:
            yield Verdict("bits", "ok", "The weights are those of an undisturbed run, bit for bit.")
        else:
            fix = "Choose one kind of GPU with gpu.type. If they were alike, please report it."
            yield Verdict("bits", "missing", "The weights differ from those of an undisturbed run.", fix)


def _of_volume(volume: dict[str, Any], save_seconds: float) -> Iterator[Verdict]:
    other = "Use another class, or a bucket: see docs/platforms.md."
    if not volume["is_shared"]:
        yield Verdict("lease", "missing", "One pod does not see the files that another writes.", other)
        return
    speeds = f"writes {file_size(volume['write'])} a second from one pod, and reads {file_size(volume['read'])}"
    size = volume["write"] * save_seconds
    yield Verdict("volume", "ok", f"It {speeds}.")
    yield Verdict(
        "volume",
        "ok",
        f"In the {save_seconds:g} s that the grace period leaves, it saves {file_size(size)}: a model of "
        f"{size / BYTES_PER_PARAMETER / 1e9:.2g} billion parameters with Adam. A larger one is safe in the pods' "
        "memory, unless all of them go at once.",
    )
    if "copy_error" in volume:
        message = f"shutil.copy fails on it: {volume['copy_error']}."
        yield Verdict("volume", "warning", message, "Scripts must use shutil.copyfile, or see docs/platforms.md.")
    if volume["winners"] != 1:
        yield Verdict(
            "lease", "missing", "Two pods could both create one file, so two runs could write at once.", other
        )
    elif volume["delay"] > 3:
        message = f"It keeps a lease, but a new file took {volume['delay']:.0f} s to show in another pod."
        yield Verdict("lease", "warning", message, "Shorten the mount's cache of names, as with actimeo=1.")
    else:
        yield Verdict("lease", "ok", "It keeps a lease: one pod wins each race, and the other sees that at once.")
