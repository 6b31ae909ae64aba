"""Every field of a Run. The JSON Schema and docs/run-reference.md are generated from this file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from torchgang import package
from torchgang.run.kubernetes_types import kubernetes_type
from torchgang.run.values import (
    BucketUrl,
    EnvName,
    ExperimentPath,
    Glob,
    GroupName,
    LabelKey,
    LabelName,
    LabelValue,
    Location,
    Module,
    Name,
    Namespace,
    Quantity,
    Size,
    Text,
    Untyped,
    Word,
    one_of,
)
from torchgang.schemas.builtin import minor_version

MAX_NODES = 100_000  # Kubernetes' limit for an Indexed Job
MAX_TRIALS = 256
INT32 = 2**31 - 1

Piece = dict[str, Any]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _env_as_list(value: Any) -> Any:
    return [{"name": name, "value": text} for name, text in value.items()] if isinstance(value, dict) else value


def _name_as_reference(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _switch_as_block(value: Any) -> Any:
    return {"true": {}, "false": None}.get(value.lower(), value) if isinstance(value, str) else value


class Block(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _leave_out_empty_fields(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        known = cls.field_names()
        return {key: item for key, item in value.items() if item is not None or key not in known}

    @classmethod
    def field_names(cls) -> list[str]:
        return [to_camel(name) for name in cls.model_fields]


class Gpu(Block):
    count: int | None = Field(default=None, ge=0, le=1024)
    """GPUs on each node. The default is the overlay's: 1, or 0 on `local`."""
    type: Annotated[Word, AfterValidator(str.lower)] | None = None
    """A model from the overlay's platform.yaml, such as `l4`, `a100-80gb` or `h100`."""
    vendor: Annotated[str, *one_of("nvidia", "amd")] | None = None
    """The default is the type's vendor, or `nvidia`. `amd` needs a ROCm `image`."""


class Code(Block):
    dir: Location | None = None
    """Your source directory, relative to this file. Leave it out when the code is in the image or on a volume."""
    entrypoint: Location | None = None
    """The script that torchrun starts once per process. The default is `train.py`."""
    module: Module | None = None
    """In place of `entrypoint`: a module, started as by `python -m`."""
    exclude: list[Text] = []
    """Patterns, as in .gitignore, of more files to leave out."""
    include: list[Text] = []
    """Patterns of files to send although they are ignored, look like credentials or are links out of the directory."""


class Resume(Block):
    checkpoint: Glob
    """Your script's checkpoints, below the experiment's directory or below your code's. The newest match is used."""
    args: list[Text] = []
    """Appended to the command when there is a match. `{{checkpoint}}` is its path."""
    also: list[Glob] = []
    """Other files beside the code that the script needs to go on. Its logs and `best*` come back anyway."""


class EnvVar(Block):
    name: EnvName
    """The variable's name."""
    value: Text | None = None
    """Placeholders are filled in, as in `args`. `$(X)` is not expanded."""
    value_from: Annotated[Piece, kubernetes_type("core.v1.EnvVarSource")] | None = None
    """As in a container, such as `{secretKeyRef: {name: wandb, key: token}}`."""


class Resources(Block):
    requests: dict[LabelKey, Quantity] = {}
    """What each pod reserves: `cpu`, `memory` and so on."""
    limits: dict[LabelKey, Quantity] = {}
    """What each pod may use. Devices other than GPUs go here, such as `vpc.amazonaws.com/efa`."""


class Claim(Block):
    claim_name: Name | None = None
    """Alone, a PVC that exists. With one of the other fields, the name of the PVC to create."""
    storage_class_name: Name | None = None
    """The default is the overlay's."""
    size: Size | None = None
    """The default is the overlay's."""
    access_mode: Annotated[str, *one_of("ReadWriteMany", "ReadWriteOnce")] | None = None
    """`ReadWriteOnce` serves only pods that share a machine."""
    bucket: BucketUrl | None = None
    """`gs://BUCKET`, `s3://BUCKET` or `az://CONTAINER`, with any prefix, in place of the PVC: see buckets.md."""
    mount_options: list[Text] = []
    """For the bucket's driver, after ours, such as `region eu-west-1`."""
    volume_attributes: dict[str, Text] = {}
    """For the bucket's driver, such as `authenticationSource: pod`. An empty value removes one of ours."""


class Storage(Block):
    data: Claim = Field(default_factory=Claim)
    """Data sets and model caches. The default is the PVC `torchgang-data`, which a namespace's runs share."""
    output: Claim = Field(default_factory=Claim)
    """Checkpoints and results. The default is the PVC `torchgang-output`, shared likewise."""


class Checkpoints(Block):
    interval_seconds: int | None = Field(default=None, ge=1, le=INT32)
    """The time between two checkpoints on the volume. The default follows what one takes, and is at least 30."""
    in_memory: bool = True
    """Keep snapshots in the pods' memory, where there is room, so that no recovery waits for the volume."""
    keep: int | None = Field(default=None, ge=2, le=INT32)
    """How many to keep. The default is 3. One is too few, as the newest may be damaged."""


class Launcher(Block):
    meet_seconds: int | None = Field(default=None, ge=1, le=INT32)
    """How long pods wait for each other. The default is 2700."""
    gather_seconds: int | None = Field(default=None, ge=0, le=INT32)
    """With `minNodes`: how long the pods that are there at the start wait for the rest. The default is 15."""
    silence_seconds: int | None = Field(default=None, ge=3, le=INT32)
    """A pod that is silent for this long counts as lost. The default is 20."""
    stall_seconds: int | None = Field(default=None, ge=1, le=INT32)
    """No progress for this long is a stall. The default is 300, or 600 if a restart follows."""
    stall_action: Annotated[str, *one_of("warn", "restart")] | None = None
    """What follows a stall. The default is `warn`, which prints the workers' stacks."""
    max_restarts: int | None = Field(default=None, ge=0, le=INT32)
    """Restarts after crashes in a row with no progress. The default is 3."""
    hold_seconds: int | None = Field(default=None, ge=0, le=86_400)
    """How long a run that has failed keeps its pods, and their GPUs, for `torchgang shell`. The default is 0."""
    warm_workers: bool | None = None
    """Import PyTorch ahead for the workers of the next restart, which costs memory. The default is `true`."""
    preload: list[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*(\.\w+)*$")]] | None = None
    """Modules to import ahead too. Those of the script's that are known to be safe need no mention."""
    adapters: bool | None = None
    """Stop, save and resume Transformers' and Lightning's Trainer with no edit. The default is `true`."""


NodeSelector = dict[
    LabelKey, Annotated[list[LabelValue], Field(min_length=1), BeforeValidator(_as_list, list[LabelValue] | LabelValue)]
]
Tolerations = list[Annotated[Piece, kubernetes_type("core.v1.Toleration")]]
PodPatch = Annotated[Piece, kubernetes_type("core.v1.PodTemplateSpec", is_patch=True)]


class Nodes(Block):
    """What some of a run's nodes have, beyond or in place of what the spec gives to all."""

    gpu: Gpu | None = None
    """In place of the spec's."""
    processes_per_node: int | None = Field(default=None, ge=1, le=4096)
    """Under MPI, the slots. The default is the number of GPUs, or else 1; for the launcher, or else none."""
    image: Word | None = None
    """In place of the spec's."""
    resources: Resources = Field(default_factory=Resources)
    """In place of the spec's, resource by resource."""
    labels: dict[LabelKey, LabelValue] = {}
    """For these pods."""
    node_selector: NodeSelector = {}
    """Added to the spec's."""
    tolerations: Tolerations = []
    """Added to the spec's."""
    pod_patch: PodPatch | None = None
    """Applied after the spec's."""


class Group(Nodes):
    name: GroupName
    """Part of the pods' names."""
    nodes: int = Field(default=1, ge=0, le=MAX_NODES)
    """With 0, the group is left out."""


class Mpi(Block):
    launcher: Nodes = Field(default_factory=Nodes)
    """The pod that runs mpirun. It inherits no GPUs and no resources. Given GPUs or processes, it is a worker too."""


class TrainJob(Block):
    runtime: Name
    """A runtime that several runs share. It must have the torch policy and a replicatedJob `node`."""
    runtime_kind: Annotated[str, *one_of("ClusterTrainingRuntime", "TrainingRuntime")] = "ClusterTrainingRuntime"
    """The runtime's kind."""
    create_runtime: bool = False
    """Render the runtime too, for an administrator to apply."""


class Volcano(Block):
    queue: Name | None = None
    """The default is `torchgang`, from components/volcano/queue."""
    max_restarts: int | None = Field(default=None, ge=0, le=INT32 - 1)
    """For `api: volcanojob`, where evictions count too. The default is 100."""


class Topology(Block):
    required: LabelKey | None = None
    """All pods share one value of this node label, or the run waits."""
    preferred: LabelKey | None = None
    """The same, but the pods spread wider when they must."""


class Kueue(Block):
    queue: LabelName | None = None
    """A LocalQueue. The default is `torchgang`, from components/kueue/queue."""
    priority_class: LabelName | None = None
    """A WorkloadPriorityClass."""
    placement: Annotated[str, *one_of("pod", "flavor")] = "pod"
    """`flavor` leaves node selection and tolerations to the ResourceFlavor. Use it when that has tolerations."""
    topology: Topology | None = None
    """Topology-aware placement. The flavor must name a Topology."""
    multi_kueue: bool = False
    """Hand the run to MultiKueue. On an ordinary queue it would never start."""


class NativeGang(Block):
    kubernetes_version: Annotated[str, AfterValidator(minor_version), *one_of(*package.native_gang_versions())]
    """The cluster's release, since each has another API."""


class Notify(Block):
    secret: Name
    """A Secret whose key `url` is a webhook. It gets one POST when the run finishes, fails or stalls."""


class MetricsEndpoint(Block):
    port: int = Field(default=29490, ge=1024, le=65535)
    """Where each pod serves them."""


class Spec(Block):
    extends: Location | None = None
    """Another Run, relative to this file, whose spec this one overrides. Mappings, `env` and labels merge."""
    platform: Annotated[str, *one_of(*package.platforms())] | None = None
    """The overlay to start from. The default is the one that your kustomization lists, or else `local`."""
    nodes: int | None = Field(default=None, ge=1, le=MAX_NODES)
    """The number of pods that train. The default is the overlay's, 2."""
    min_nodes: int | None = Field(default=None, ge=1, le=MAX_NODES)
    """Go on with as few as this while pods are away. The default is `nodes`."""
    spares: int | None = Field(default=None, ge=0, le=MAX_NODES)
    """Pods beyond `nodes` that wait, ready to take a lost pod's rank. The default is 0."""
    gpu: Gpu = Field(default_factory=Gpu)
    """The GPUs of each node."""
    processes_per_node: int | None = Field(default=None, ge=1, le=4096)
    """The default is `gpu.count`, or 1."""
    api: Annotated[str, *one_of("job", "jobset", "volcanojob", "trainjob")] = "job"
    """The workload's kind: see workload-apis.md."""
    framework: Annotated[str, *one_of("pytorch", "tensorflow", "mpi")] = "pytorch"
    """What starts the processes and tells them of each other."""
    groups: list[Group] | None = None
    """Nodes that differ from each other, in place of `nodes`."""
    backend: Annotated[str, *one_of("nccl", "gloo")] | None = None
    """What your PyTorch script uses, passed on as `$TORCHGANG_BACKEND`. A mix of CPUs and GPU vendors needs `gloo`."""
    mpi: Mpi = Field(default_factory=Mpi)
    """For `framework: mpi`."""
    train_job: TrainJob | None = None
    """For `api: trainjob`. Without it, each revision has a TrainingRuntime of its own."""

    code: Code | None = None
    """Your own code. The default is trainer/train.py."""
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """Runs once per pod, in place of torchrun and `code.entrypoint`."""
    args: list[Text] = []
    """For the entrypoint or the command. `{{output_dir}}`, `{{data_dir}}` and `{{params.X}}` are filled in."""
    resume: Resume | None = None
    """For a script that has a resume flag of its own."""
    working_dir: Location | None = None
    """A directory within `code.dir`, or an absolute path: where the code is, if it is in the image or on a volume."""
    params: dict[str, Untyped] = {}
    """Hyperparameters. Your own script finds them in the JSON file `$TORCHGANG_PARAMS`."""
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Lists of values by path, as in `{params.lr: [0.1, 0.2]}`. Each combination is a trial. The limit is 256."""
    requirements: list[Text] = []
    """Lines as in requirements.txt, `-r requirements.txt` among them, or `pyproject.toml` or `uv.lock`."""
    experiment: LabelName | None = None
    """Pins the experiment, to go on from its checkpoint after a change of code, command, image or params."""
    reopen: bool = False
    """With `experiment`: train on although it has finished, if what it trains or its `env` has changed."""
    init_from: ExperimentPath | None = None
    """`RUN/EXPERIMENT`, whose newest checkpoint gives the first weights. `RUN` alone is its newest finished one."""
    attempt: int = Field(default=0, ge=0)
    """Raise it to start a failed run again, from its checkpoint."""

    image: Word | None = None
    """Any image with Python 3.9 or later and PyTorch. The default is the official one in base/job.yaml."""
    image_pull_policy: Annotated[str, *one_of("Always", "IfNotPresent", "Never")] | None = None
    """As in a container."""
    image_pull_secrets: list[
        Annotated[Piece, kubernetes_type("core.v1.LocalObjectReference"), BeforeValidator(_name_as_reference)]
    ] = []
    """As in a pod, or just the names."""
    env: Annotated[list[EnvVar], BeforeValidator(_env_as_list, list[EnvVar] | dict[str, Text])] = []
    """As in a container, or a mapping from names to values."""
    env_from: list[Annotated[Piece, kubernetes_type("core.v1.EnvFromSource")]] = []
    """As in a container: whole Secrets or ConfigMaps."""
    resources: Resources = Field(default_factory=Resources)
    """For each pod. The default is 2 CPUs and 8Gi for each GPU, or the memory that suits `gpu.type`."""
    shared_memory: Size | None = None
    """The size of /dev/shm, which counts as memory when used. The default is 2Gi for each GPU."""

    storage: Storage = Field(default_factory=Storage)
    """The two volumes that every pod mounts."""
    volumes: list[Annotated[Piece, kubernetes_type("core.v1.Volume")]] = []
    """More volumes, as in a pod."""
    volume_mounts: list[Annotated[Piece, kubernetes_type("core.v1.VolumeMount")]] = []
    """Where they appear, as in a container."""

    spot: bool = False
    """Run on spot capacity, with the grace period that the platform's spot notice leaves."""
    flex_start: bool = False
    """On GKE, wait for flex-start capacity, which lasts up to seven days."""
    network: Annotated[str, *one_of("pod", "fast")] = "pod"
    """`fast` is the machine's own network between GPUs, such as InfiniBand: see network.md. `pod` is TCP."""
    node_selector: NodeSelector = {}
    """Node labels, each with a value or a list of alternatives. A key that the overlay selects by is replaced."""
    tolerations: Tolerations = []
    """Added to the overlay's."""
    priority_class_name: Name | None = None
    """As in a pod. Volcano gives it to the gang."""
    volcano: Annotated[Volcano | None, BeforeValidator(_switch_as_block)] = None
    """Gang-schedule with Volcano. `{}` takes the defaults."""
    kueue: Annotated[Kueue | None, BeforeValidator(_switch_as_block)] = None
    """Queue with Kueue. `{}` takes the defaults."""
    native_gang: Annotated[NativeGang | None, BeforeValidator(_switch_as_block)] = None
    """Gang-schedule with Kubernetes' own API, which clusters have off by default."""
    suspend: bool = False
    """Create the workload suspended."""

    active_deadline_seconds: int | None = Field(default=None, ge=1, le=INT32)
    """The run fails when it has been active for this long."""
    termination_grace_period_seconds: int | None = Field(default=None, ge=5, le=INT32)
    """The time to save after SIGTERM. The default is 120, or on spot the platform's own, which is also the limit."""
    checkpoints: Checkpoints = Field(default_factory=Checkpoints)
    """For our trainer, `torchgang_loop` and a framework's Trainer."""
    launcher: Launcher = Field(default_factory=Launcher)
    """How each pod's supervisor waits and retries."""
    notify: Notify | None = None
    """Who is told how the run goes."""
    metrics: Annotated[MetricsEndpoint | None, BeforeValidator(_switch_as_block)] = None
    """Serve Prometheus metrics. `{}` takes the defaults."""

    service_account_name: Name | None = None
    """As in a pod. Its token is mounted only with `apiAccess`."""
    api_access: bool = False
    """Let the pods read their namespace's pods, workloads and events. Never Secrets."""
    network_policy: bool = True
    """Admit traffic only from the run's own pods."""
    pod_patch: PodPatch | None = None
    """A strategic merge patch for the pod template (`metadata` and `spec`). The container is named `trainer`."""


class Metadata(Block):
    name: Name
    """Names the workload and the run's directory on the output volume. A long name is shortened."""
    namespace: Namespace | None = None
    """A kustomization's own namespace takes precedence."""
    labels: dict[LabelKey, LabelValue] = {}
    """Copied to the workload and its pods."""
    annotations: dict[LabelKey, Text] = {}
    """Copied to the workload."""


class Run(Block):
    api_version: Literal["torchgang.dev/v1alpha1"]
    """Always this."""
    kind: Literal["Run"]
    """Always this."""
    metadata: Metadata
    """As in any Kubernetes object."""
    spec: Spec = Field(default_factory=Spec)
    """Every field is optional."""
