"""An overlay's platform.yaml: what a Run needs to know of a cloud."""

from typing import Annotated, Literal

from pydantic import Field, ValidationError

from torchgang import package
from torchgang.errors import Finding, FindingsError, dotted
from torchgang.kube.manifests import Manifest
from torchgang.run.model import Block
from torchgang.run.values import one_of


class _PodPiece(Block):
    def as_written(self) -> Manifest:
        return self.model_dump(by_alias=True, exclude_unset=True)


class Requirement(_PodPiece):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = Field(default_factory=list)


class NodeSelectorTerm(_PodPiece):
    match_expressions: list[Requirement]


class Toleration(_PodPiece):
    key: str = ""
    operator: Literal["Exists", "Equal"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None


class Spot(Block):
    grace_seconds: int = Field(ge=0)
    node_selector_terms: list[NodeSelectorTerm] = Field(min_length=1)
    toleration: Toleration


class GpuNeeds(Block):
    """What some types need beyond their label."""

    types: list[str]
    image: str | None = None  # in place of the default one
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: list[Toleration] = Field(default_factory=list)


class GpuTypes(Block):
    label: str
    values: dict[str, list[str]]  # of the label, by the name of the type
    needs: list[GpuNeeds] = Field(default_factory=list)
    memory: dict[str, str] = Field(default_factory=dict)  # the default for each GPU, by the name of the type


class FlexStart(Block):
    nodes: Requirement
    toleration: Toleration


class FastNetwork(Block):
    """A directory of components/network, and the machines that it is for."""

    component: Annotated[str, *one_of(*package.networks())]
    machines: Requirement | None = None
    gpus: int | None = None  # of each machine, which a pod must take whole
    devices: dict[str, int] = Field(default_factory=dict)
    pod_security: Literal["restricted", "baseline", "privileged"] = "restricted"
    dockerfile: str | None = None  # that adds what the default image lacks


class BucketDriver(Block):
    """The CSI driver that mounts this cloud's buckets."""

    scheme: str
    driver: str
    name_attribute: str
    prefix_option: str
    inline_separator: str | None = None  # between the options, if the driver takes inline volumes
    options: list[str] = Field(default_factory=list)
    output_options: list[str] = Field(default_factory=list)  # which would harm a data set's readers
    attributes: dict[str, str] = Field(default_factory=dict)
    pod_annotations: dict[str, str] = Field(default_factory=dict)


class Platform(Block):
    name: str
    nvidia_label: str | None = None
    gpu_types: dict[str, GpuTypes] = Field(default_factory=dict)  # by vendor
    spot: Spot | None = None
    flex_start: FlexStart | None = None
    bucket: BucketDriver | None = None
    fast_networks: list[FastNetwork] = Field(default_factory=list)


# For a run that lists no overlay.
BASE = "base"


def read_platform(manifest: Manifest) -> Platform:
    try:
        return Platform.model_validate(manifest.get("spec"))
    except ValidationError as error:
        raise FindingsError(
            Finding(
                rule="run",
                resource="Platform",
                field=dotted(["spec", *each["loc"]]),
                message="There is no such field." if each["type"] == "extra_forbidden" else f"{each['msg']}.",
                fix="Correct the overlay's platform.yaml, or the patch that changes it.",
            )
            for each in error.errors()
        ) from None
