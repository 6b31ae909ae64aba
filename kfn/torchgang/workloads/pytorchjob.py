"""The training operator's PyTorchJob."""

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import Object, dig, integer, mapping, mappings, text

from .gang import Gang
from .replica_specs import ReplicaSpecs, kubeflow_api

API = kubeflow_api(
    "PyTorchJob",
    restart_together="Use an elasticPolicy with maxRestarts and only Workers, or set `restartPolicy: Never`.",
)


def read(pytorch_job: Object, uid: str, catalog: Catalog) -> Gang:
    specs = ReplicaSpecs(API, pytorch_job, "pytorchReplicaSpecs")
    spec = mapping(pytorch_job, "spec")
    pods = sum(map(specs.size, specs.keys))
    processes = text(spec, "elasticPolicy", "nProcPerNode") or text(spec, "nprocPerNode") or "auto"

    def env(kind: str, index: int) -> dict[str, str]:
        found = {"PET_NPROC_PER_NODE": processes, "PET_NNODES": str(pods)}
        if specs.size("master"):
            rank = str(index + (kind == "worker"))
            head = {"MASTER_ADDR": f"{specs.name}-master-0", "MASTER_PORT": _port(specs, "master")}
            found |= head | {f"PET_{name}": value for name, value in head.items()}
            found |= {"RANK": rank, "PET_NODE_RANK": rank, "WORLD_SIZE": str(pods * (integer(processes) or 1))}
        return found | (_elastic_env(specs, mapping(spec, "elasticPolicy")) if "elasticPolicy" in spec else {})

    groups = [specs.group(kind, "OnFailure", env) for kind in sorted(specs.keys)]
    return specs.gang(groups, specs.pod_services(), ["master", "worker"])


def _port(specs: ReplicaSpecs, kind: str) -> str:
    return specs.port(kind, "pytorchjob-port", "23456")


def _elastic_env(specs: ReplicaSpecs, policy: Object) -> dict[str, str]:
    least, most = text(policy, "minReplicas"), text(policy, "maxReplicas")
    host = text(policy, "rdzvHost") or f"{specs.name}-worker-0"
    return {
        "PET_NNODES": f"{least or most}:{most or least}" if least or most else str(specs.size("worker")),
        "PET_RDZV_BACKEND": text(policy, "rdzvBackend") or "c10d",
        "PET_RDZV_ENDPOINT": f"{host}:{text(policy, 'rdzvPort') or _port(specs, 'worker')}",
        "PET_RDZV_CONF": ",".join(f"{text(one, 'key')}={text(one, 'value')}" for one in mappings(policy, "rdzvConf")),
        "PET_MAX_RESTARTS": text(policy, "maxRestarts") or "0",
        "PET_STANDALONE": str(int(bool(dig(policy, "standalone")))),
    }
