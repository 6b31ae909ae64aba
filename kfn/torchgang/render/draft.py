"""The objects of one run while the steps work on them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from torchgang import package
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import KUEUE_QUEUE, Manifest, digest
from torchgang.kube.objects import FieldPath, integer, labels_of
from torchgang.render.request import Request
from torchgang.run.document import Document
from torchgang.run.model import Nodes, Run, Spec
from torchgang.run.platform import BASE, Platform, read_platform
from torchgang_runtime import contract

CONTAINER = "trainer"
T = TypeVar("T")


@dataclass
class Draft:
    run: Run
    document: Document
    directory: Path
    """What the Run's relative paths start from."""
    objects: list[Manifest]
    name: str = ""
    """The run's name, with the kustomization's prefix and suffix."""
    trial: dict[str, Any] = field(default_factory=dict)
    """In a sweep, this trial's values by path."""
    request: Request = field(default_factory=Request)
    memo: dict[str, Any] = field(default_factory=dict)
    """The trials of a sweep share this."""
    runs_our_trainer: bool = True
    code_digest: str | None = None
    """Of the user's code, if it travels with the run."""
    source: dict[str, bytes] = field(default_factory=dict)
    """The files of code.dir that travel, by path."""
    job: Manifest = field(init=False)
    parts: list["Draft"] = field(init=False)
    """One draft for each node group, with a Job of its own and the same `objects`. Without groups, only this one."""
    group: str | None = None
    own: Nodes | None = None
    """What the Run says of this group alone, at `own_path`."""
    own_path: FieldPath = ()
    revision: str = ""
    default_image: str = field(default_factory=lambda: base_container()["image"])
    """What the pods run if the user names no image. It depends on the GPU type."""

    def __post_init__(self) -> None:
        jobs = [manifest for manifest in self.objects if manifests.is_workload(manifest)]
        if len(jobs) != 1:
            raise InputError(f"A Run shapes one overlay, and {len(jobs)} are listed. Give each its own kustomization.")
        self.job, self.parts = jobs[0], [self]

    @property
    def spec(self) -> Spec:
        return self.run.spec

    @property
    def template(self) -> Manifest:
        template: Manifest = self.job["spec"]["template"]
        return template

    @property
    def pod(self) -> Manifest:
        pod: Manifest = self.template["spec"]
        return pod

    @property
    def container(self) -> Manifest:
        container = named(self.pod.get("containers", []), CONTAINER)
        if container is None:
            raise InputError(f"The pod has no container named {CONTAINER}. Remove the patch that takes it away.")
        return container

    @cached_property
    def platform(self) -> Platform:
        listed = next(filter(manifests.is_platform, self.objects), None)
        if listed is None and self.spec.platform:
            listed = package.platform_file(self.spec.platform)
        return read_platform(listed) if listed else Platform(name=BASE)

    @property
    def has_default_image(self) -> bool:
        return self.container.get("image") in (self.default_image, base_container()["image"])

    @property
    def size(self) -> int:
        return sum(part.job["spec"]["parallelism"] for part in self.parts)

    @property
    def is_elastic(self) -> bool:
        return self.env(contract.MIN_NODES) is not None

    @property
    def minimum(self) -> int:
        """The fewest pods that can train."""
        return integer(self.env(contract.MIN_NODES)) or self.size

    @property
    def is_plain_job(self) -> bool:
        """Whether the overlay's own Job remains the workload."""
        return self.spec.api == "job" and self.parts[0].group is None

    @property
    def uses_kueue(self) -> bool:
        return KUEUE_QUEUE in labels_of(self.job)

    @property
    def uses_volcano(self) -> bool:
        return self.pod.get("schedulerName") == "volcano"

    @property
    def source_digest(self) -> str:
        return source_digest(self.run, self.code_digest if self.ships_source else None)

    @property
    def ships_source(self) -> bool:
        return self.spec.code is not None and self.spec.code.dir is not None

    @property
    def left_out(self) -> set[str]:
        """Fields of the spec that were too faulty to read. Their absence is no second fault."""
        written = self.document.value.get("spec") or {}
        read = self.spec.model_dump(by_alias=True, exclude_unset=True)
        return {key for key, value in written.items() if value is not None and key not in read}

    def once(self, key: str, work: Callable[[], T]) -> T:
        """For what is slow, and the same in every trial that has this key."""
        if key not in self.memo:
            self.memo[key] = work()
        result: T = self.memo[key]
        return result

    def with_role(self, role: str) -> list[Manifest]:
        return [manifest for manifest in self.objects if manifests.role(manifest) == role]

    def remove(self, unwanted: list[Manifest]) -> None:
        self.objects[:] = [manifest for manifest in self.objects if not any(manifest is other for other in unwanted)]

    def env(self, name: str) -> str | None:
        return (named(self.container["env"], name) or {}).get("value")

    def set_env(self, name: str, text: str) -> None:
        put(self.container["env"], {"name": name, "value": literal(text)})

    def env_from_pod(self, name: str, field: str) -> None:
        reference = {"apiVersion": "v1", "fieldPath": f"metadata.{field}"}
        put(self.container["env"], {"name": name, "valueFrom": {"fieldRef": reference}})

    def use_empty_code_directory(self) -> str:
        """Make the code directory an empty, writable one, and return its path."""
        directory: str = base_container()["workingDir"]
        put(self.pod["volumes"], {"name": "code", "emptyDir": {}})
        put(self.container["volumeMounts"], {"name": "code", "mountPath": directory}, "mountPath")
        return directory

    def is_overridden(self, path: str) -> bool:
        return self._written_at(path) in self.document.overridden

    def refuse(self, path: str | FieldPath, message: str, fix: str) -> None:
        self.document.report(self._written_at(path), message, fix)

    def warn(self, path: str | FieldPath, message: str, fix: str) -> None:
        self.document.report(self._written_at(path), message, fix, "warning")

    def _written_at(self, path: str | FieldPath) -> FieldPath:
        keys = tuple(path.split(".")) if isinstance(path, str) else path
        is_own = self.own and keys[0] in self.own.model_dump(by_alias=True, exclude_unset=True)
        return "spec", *(self.own_path if is_own else ()), *keys


def named(items: list[Manifest], name: str) -> Manifest | None:
    return next((item for item in items if item.get("name") == name), None)


def put(items: list[Manifest], new: Manifest, key: str = "name") -> None:
    """Replace the item that has the same key, or else append."""
    index = next((index for index, item in enumerate(items) if item.get(key) == new[key]), len(items))
    items[index : index + 1] = [new]


def extend(holder: Manifest, key: str, items: list[Manifest]) -> None:
    for item in items:
        if item not in holder.setdefault(key, []):
            holder[key].append(item)


def literal(text: str) -> str:
    """Text that Kubernetes' $(VARIABLE) expansion gives back unchanged."""
    return text.replace("$", "$$")


def source_digest(run: Run, code_digest: str | None) -> str:
    spec = run.spec.model_dump(exclude_defaults=True, warnings=False)
    return digest([run.metadata.name, run.metadata.labels, spec, code_digest])


def base_pod() -> Manifest:
    """The pod as we ship it: what differs from this, the user has chosen."""
    pod: Manifest = package.read("base/job.yaml")["spec"]["template"]["spec"]
    return pod


def base_container() -> Manifest:
    container = named(base_pod()["containers"], CONTAINER)
    assert container is not None
    return container
