"""The MPI operator's MPIJob."""

from dataclasses import replace

from torchgang.kube.catalog import Catalog
from torchgang.kube.objects import Object, count, dig, mapping, text

from .builders import config_map, headless_service, hostfile, with_volume
from .gang import Gang, PodIdentity, ReplicaGroup
from .replica_specs import PREFIX, ReplicaSpecs, kubeflow_api

API = kubeflow_api("MPIJob", is_queued_whole=True)


def read(mpi_job: Object, uid: str, catalog: Catalog) -> Gang:
    specs, spec = ReplicaSpecs(API, mpi_job, "mpiReplicaSpecs"), mapping(mpi_job, "spec")
    name = specs.name
    each = count(spec, "slotsPerWorker", default=1)
    hosts = [f"{name}-launcher"] * bool(dig(spec, "runLauncherAsWorker")) + specs.hosts("worker")

    def group(kind: str) -> ReplicaGroup:
        launches = kind == "launcher"
        env = {"K_MPI_JOB_ROLE": kind} | ({"OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile"} if launches else {})
        plain = specs.group(kind, "OnFailure" if launches else "Never", lambda *_: env)
        keys = {"name": "ssh-auth", "secret": {"secretName": f"{name}-ssh"}}
        template = with_volume(plain.template, keys, text(spec, "sshAuthMountPath") or "/root/.ssh")
        if launches:
            volume = {"name": "mpi-job-config", "configMap": {"name": f"{name}-config"}}
            template = with_volume(template, volume, "/etc/mpi")

        def identity(index: int) -> PodIdentity:
            own = replace(plain.identity(index), subdomain=name)
            return replace(own, hostname=f"{name}-launcher", name_is_hostname=False) if launches else own

        return replace(plain, template=template, identity=identity, role="launcher" if launches else "worker")

    supplied = (
        headless_service(name, {f"{PREFIX}/job-name": name}, publishes_unready=bool(dig(spec, "runLauncherAsWorker"))),
        config_map(f"{name}-config", hostfile((f"{host}.{name}" for host in hosts), each)),
    )
    gang = specs.gang([group(kind) for kind in sorted(specs.keys)], supplied, ["launcher"])
    return replace(gang, slots=each * len(hosts))
