"""All that a diagnosis may look at. Each part is read only when a cause asks for it."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property

from torchgang.cluster.actions.stored_logs import STARTING_A_READER, Line, StoredLogs
from torchgang.cluster.model.cluster_events import happened
from torchgang.cluster.model.launcher_log import PodLog, read_log
from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision
from torchgang.cluster.model.status import newest_event
from torchgang.errors import InputError
from torchgang.kube.objects import Object, labels_of, name_of, owners_of, text, uid_of
from torchgang.programs.kubectl import ClusterError, Forbidden, Kubectl
from torchgang_runtime.events import Event

from .diagnosis import Diagnosis

STORED_LINES = 200


class Evidence:
    def __init__(
        self,
        kubectl: Kubectl,
        revision: Revision,
        now: datetime | None = None,
        *,
        stacks: Event | None = None,
        pvc: str | None = None,
        image: str | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.kubectl, self.revision = kubectl, revision
        self.stacks = stacks  # that were taken for this diagnosis
        self._pvc, self._image, self._say = pvc, image, say
        self.now = now or datetime.now(UTC)
        self.pods = revision.read_pods(kubectl)
        self.state = revision.state(self.pods)
        self.unread: list[str] = []  # what we lacked the right to read
        self._logs: dict[tuple[str, str | None], PodLog] = {}

    def get(self, resource: str, *flags: str) -> list[Object] | None:
        """None if it may not be read."""
        try:
            return self.kubectl.get(resource, *flags)
        except Forbidden:
            self._note_unread(resource.partition(".")[0] + " of other namespaces" * ("--all-namespaces" in flags))
            return None

    def log(self, pod: LivePod | None, container: str | None = None) -> PodLog:
        """Empty if it cannot be read."""
        if pod and (pod.name, container) not in self._logs:
            try:
                self._logs[pod.name, container] = read_log(self.kubectl, pod, container)
            except ClusterError as error:
                self._logs[pod.name, container] = PodLog()
                if isinstance(error, Forbidden):
                    self._note_unread("logs")
        return self._logs[pod.name, container] if pod else PodLog()

    def _note_unread(self, what: str) -> None:
        if what not in self.unread:
            self.unread.append(what)

    @cached_property
    def event(self) -> Event | None:
        return newest_event(self.revision, self.pods, self.log)

    @cached_property
    def stored_lines(self) -> list[Line]:
        """The end of each pod's log on the volume. It takes a pod to read them, so this is the last resort."""
        if not self.revision.is_ours or self.revision.trains_elsewhere:
            return []
        self._say(STARTING_A_READER)
        stored = StoredLogs(run=self.revision.run, revision=self.revision, pvc=self._pvc, image=self._image)
        try:
            return stored.read(self.kubectl, tail=STORED_LINES)
        except Forbidden:
            self._note_unread("the logs on the output volume")
        except InputError as error:
            self._say(f"warning: {error}")
        return []

    def since(self, then: datetime) -> float:
        return (self.now - then).total_seconds()

    @cached_property
    def latest(self) -> list[LivePod]:
        """The newest pod at each index."""
        return list({pod.label: pod for pod in self.pods}.values())

    @cached_property
    def pending(self) -> list[LivePod]:
        return [pod for pod in self.pods if pod.is_active and pod.phase == "Pending"]

    @cached_property
    def unplaced(self) -> list[LivePod]:
        return [pod for pod in self.pending if not text(pod.spec, "nodeName")]

    @cached_property
    def lacks_pods(self) -> bool:
        return sum(pod.is_active or pod.phase == "Succeeded" for pod in self.latest) < self.revision.size

    @cached_property
    def jobs(self) -> list[Object]:
        """The batch Jobs that make the pods."""
        found: list[Object] = []
        for gang in self.revision.gangs:
            if gang.api.has_child_jobs:
                found += self.get("jobs.batch", f"--selector={','.join(map('='.join, gang.pod_labels.items()))}") or []
            else:
                found += [group.job for group in gang.groups if group.job]
        return found

    @cached_property
    def events(self) -> list[Object]:
        """Of the whole namespace, the newest first."""
        return sorted(self.get("events") or [], key=happened, reverse=True)

    def events_of(self, *objects: Object, reason: str | None = None) -> list[Object]:
        uids = set(map(uid_of, objects))
        own = (event for event in self.events if text(event, "involvedObject", "uid") in uids)
        return [event for event in own if reason in (None, text(event, "reason"))]

    def belonging(self, resource: str, *names: str) -> list[Object] | None:
        """The queue objects that were made for this revision, or have one of the names."""
        uids = set(map(uid_of, [*self.revision.workloads, *self.jobs]))
        found = self.get(resource)
        return found and [
            each
            for each in found
            if uids & {*owners_of(each), labels_of(each).get("kueue.x-k8s.io/job-uid")} or name_of(each) in names
        ]

    def command(self, verb: str) -> str:
        """By the revision's name, since the run's stands for its newest."""
        return f"`torchgang {verb} {self.revision.name}{self.kubectl.flags}`"

    @property
    def again(self) -> str:
        return self.revision.again(self.kubectl.flags)

    def kubectl_command(self, words: str) -> str:
        return f"`kubectl {words}{self.kubectl.flags}`"


Explainer = Callable[[Evidence], Diagnosis | None]
