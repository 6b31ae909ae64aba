"""The training operator's TFJob."""

import json

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import Object, namespace_of

from .gang import Gang
from .replica_specs import ReplicaSpecs, kubeflow_api

API = kubeflow_api("TFJob")


def read(tf_job: Object, uid: str, catalog: Catalog) -> Gang:
    specs = ReplicaSpecs(API, tf_job, "tfReplicaSpecs")
    domain = f"{namespace_of(tf_job) or 'default'}.svc"
    ports = {kind: specs.port(kind, "tfjob-port", "2222") for kind in specs.keys}
    cluster = {kind: [f"{host}.{domain}:{port}" for host in specs.hosts(kind)] for kind, port in ports.items()}

    def env(kind: str, index: int) -> dict[str, str]:
        config = {"cluster": cluster, "task": {"type": kind, "index": index}, "environment": "cloud"}
        return {"TF_CONFIG": json.dumps(config)} if sum(map(len, cluster.values())) > 1 else {}

    groups = [specs.group(kind, "Never", env) for kind in specs.keys]
    return specs.gang(groups, specs.pod_services(), ["chief", "master", "worker"])
