"""What the training operator 1.9 refuses of a PyTorchJob, TFJob or MPIJob, and the MPI operator of its MPIJob.

Read from their source. What only their newer releases refuse is not proven.
"""

from torchgang.kube.objects import Object, dig, integer, mapping, mappings, text

from .fields import Refusal, Refusals, below, is_literal, one_of

# By kind: the field that holds the replicas, their types, and the name of the container that trains.
_KINDS = {
    "PyTorchJob": ("pytorchReplicaSpecs", ("Master", "Worker"), "pytorch"),
    "TFJob": ("tfReplicaSpecs", (), "tensorflow"),
    "MPIJob": ("mpiReplicaSpecs", ("Launcher", "Worker"), ""),
}


def refusals(manifest: Object) -> Refusals:
    version, kind = text(manifest, "apiVersion"), text(manifest, "kind")
    if version in ("kubeflow.org/v1", "kubeflow.org/v2beta1") and kind in _KINDS:
        yield from below(("spec",), _spec(mapping(manifest, "spec"), kind, is_v2=version.endswith("v2beta1")))


def _spec(spec: Object, kind: str, *, is_v2: bool) -> Refusals:
    field, types, container = _KINDS[kind]
    replicas = mapping(spec, field)
    present = {name.lower() for name in replicas}
    if not replicas:
        yield Refusal((field,), f"it has no {field}", "Add them.")
    for name in replicas:
        if types and name not in types and is_literal(name):
            is_other = name.capitalize() not in types
            yield Refusal((field, name), f"{name} is no type of replica", f"Use {' or '.join(types)}.", is_other)
        yield from below((field, name), _replica(mapping(replicas, name), name.capitalize(), kind, container, is_v2))
    if kind == "MPIJob" and replicas and "launcher" not in present:
        yield Refusal((field,), "it has no Launcher", "Add one.")
    if is_v2:
        yield from below(
            ("runPolicy",), one_of(mapping(spec, "runPolicy"), "cleanPodPolicy", ("None", "Running", "All"))
        )
        yield from one_of(spec, "mpiImplementation", ("OpenMPI", "Intel", "MPICH"))
    if kind == "TFJob" and {"chief", "master"} <= present:
        yield Refusal((field,), "it has both a Chief and a Master", "Keep only one.")
    if kind == "PyTorchJob" and "elasticPolicy" in spec and replicas and "worker" not in present:
        yield Refusal(("elasticPolicy",), "an elasticPolicy needs Workers", "Make the replicas Workers.")
    if "nprocPerNode" in spec and dig(spec, "elasticPolicy", "nProcPerNode") is not None:
        yield Refusal(("elasticPolicy", "nProcPerNode"), "nprocPerNode is given twice", "Keep only spec.nprocPerNode.")


def _replica(replica: Object, name: str, kind: str, container: str, is_v2: bool) -> Refusals:
    size = integer(replica, "replicas")
    if size not in (None, 1) and (kind, name) in (("PyTorchJob", "Master"), ("MPIJob", "Launcher")):
        yield Refusal(("replicas",), f"there must be exactly one {name}", "Set it to 1, and add Workers.")
    elif size == 0 and name == "Worker" and (is_v2 or kind == "PyTorchJob"):
        yield Refusal(("replicas",), "it needs at least one Worker, or none listed", "Remove the Worker.", is_v2)
    yield from one_of(replica, "restartPolicy", ("Never", "OnFailure", *(() if is_v2 else ("Always", "ExitCode"))))
    names = [text(each, "name") for each in mappings(replica, "template", "spec", "containers")]
    if container and names and container not in names and all(map(is_literal, names)):
        path = ("template", "spec", "containers", 0, "name")
        yield Refusal(path, f"the {name} has no container called {container}", f"Call the one that trains {container}.")
