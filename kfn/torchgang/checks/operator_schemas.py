"""Schemas for PyTorchJob, TFJob and MPIJob, whose CRDs we do not pin: their own fields, and the pod template."""

from functools import cache

from torchgang.schemas import builtin
from torchgang.schemas.builtin import Schema
from torchgang.schemas.catalog import schema_for

_NUMBER, _TEXT, _SWITCH, _ANY = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}, dict[str, str]()


def _object(**fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "additionalProperties": False}


_RUN_POLICY = _object(
    cleanPodPolicy=_TEXT,
    ttlSecondsAfterFinished=_NUMBER,
    activeDeadlineSeconds=_NUMBER,
    backoffLimit=_NUMBER,
    suspend=_SWITCH,
    managedBy=_TEXT,
    schedulingPolicy=_object(
        minAvailable=_NUMBER, queue=_TEXT, minResources=_ANY, priorityClass=_TEXT, scheduleTimeoutSeconds=_NUMBER
    ),
)
_ELASTIC_POLICY = _object(
    **dict.fromkeys(["minReplicas", "maxReplicas", "rdzvPort", "nProcPerNode", "maxRestarts"], _NUMBER),
    **dict.fromkeys(["rdzvBackend", "rdzvHost", "rdzvId"], _TEXT),
    rdzvConf={"type": "array"},
    metrics={"type": "array"},
    standalone=_SWITCH,
)
_MPI_V2 = dict.fromkeys(["sshAuthMountPath", "launcherCreationPolicy", "mpiImplementation"], _TEXT)
# By version and kind: the field that holds the replicas, and the others beside runPolicy.
_FIELDS: dict[tuple[str, str], tuple[str, Schema]] = {
    ("v1", "PyTorchJob"): ("pytorchReplicaSpecs", {"nprocPerNode": _TEXT, "elasticPolicy": _ELASTIC_POLICY}),
    ("v1", "TFJob"): ("tfReplicaSpecs", {"successPolicy": _TEXT, "enableDynamicWorker": _SWITCH}),
    ("v1", "MPIJob"): ("mpiReplicaSpecs", {"slotsPerWorker": _NUMBER, "cleanPodPolicy": _TEXT, "mainContainer": _TEXT}),
    ("v2beta1", "MPIJob"): ("mpiReplicaSpecs", {"slotsPerWorker": _NUMBER, "runLauncherAsWorker": _SWITCH, **_MPI_V2}),
}


@cache
def operator_schema(api_version: str, kind: str) -> Schema | None:
    group, _, version = api_version.partition("/")
    if group != "kubeflow.org" or (version, kind) not in _FIELDS:
        return None
    pod_template = schema_for("v1", "PodTemplate", builtin.newest_version())
    known = pod_template["properties"]
    replicas, others = _FIELDS[version, kind]
    replica = _object(replicas=_NUMBER, restartPolicy=_TEXT, template=known["template"])
    spec = _object(runPolicy=_RUN_POLICY, **others, **{replicas: {"type": "object", "additionalProperties": replica}})
    whole = _object(apiVersion=_TEXT, kind=_TEXT, metadata=known["metadata"], spec=spec, status=_ANY)
    return whole | {"$defs": pod_template["$defs"]}
