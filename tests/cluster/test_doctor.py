"""What `doctor` and `submit` make of clusters that the test cluster cannot be."""

import pytest

from tests.cluster.recorded import Recorded
from tests.function.runs import render
from torchgang.cluster.model.surroundings import STORAGE_CLASSES, platform_of
from torchgang.doctor.proof import verdicts
from torchgang.doctor.survey import survey

L4 = {
    "cloud.google.com/gke-accelerator": "nvidia-l4",
    "cloud.google.com/gke-nodepool": "a",
    "kubernetes.io/arch": "amd64",
}
AZURE_FILES = "file.csi.azure.com"
VOLUME = {"write": 1e8, "read": 1e8, "winners": 1, "delay": 0.1, "is_shared": True}


class Cluster(Recorded):
    def __init__(
        self, objects=(), version="v1.34.1", server="https://192.0.2.1", denied=(), namespace="default", **options
    ):
        super().__init__(
            [*objects, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}], **options
        )
        self.version, self._denied, self._config = version, denied, {"clusters": [{"cluster": {"server": server}}]}

    def may(self, verb, resource):
        return f"{verb} {resource}" not in self._denied


def node(labels, gpus=1):
    status = {"allocatable": {"cpu": "8", "memory": "64Gi", "ephemeral-storage": "99Gi", "nvidia.com/gpu": str(gpus)}}
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": labels}, "status": status}


def storage_class(name, provisioner, **fields):
    about = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    return about | {"provisioner": provisioner, **fields}


def said(directory, cluster, topic, platform="gke", **spec):
    nodes = None if "nodes" in cluster.forbidden else cluster.get("nodes")
    found = survey(cluster, platform, nodes, render(directory, platform=platform, **spec))
    return {f"{each.state}: {each.message} {each.fix}" for each in found if each.topic == topic}


def has(lines, state, words):
    return any(line.startswith(state) and words in line for line in lines)


@pytest.mark.parametrize(
    ("nodes", "about", "platform"),
    [
        ([node(L4)], {}, "gke"),
        (None, {"version": "v1.33.5-gke.1080000"}, "gke"),
        ([], {"version": "v1.33.5-eks-113cf36"}, "eks"),
        ([node({"eks.amazonaws.com/compute-type": "auto"})], {"version": "v1.33.5-eks-1"}, "eks-auto"),
        (None, {"server": "https://a.hcp.westeurope.azmk8s.io:443"}, "aks"),
        ([node({"kubernetes.azure.com/cluster": "a"})], {}, "aks"),
        ([node({})], {}, "onprem"),
        ([node({}, 0)], {}, "local"),
        (None, {}, None),
    ],
)
def test_the_platform_is_worked_out_with_or_without_the_nodes(nodes, about, platform):
    assert platform_of(Cluster(**about), nodes) == platform


def test_a_cluster_that_has_it_all_lacks_nothing_and_is_not_changed(tmp_path):
    cluster = Cluster([node(L4), node(L4), storage_class("standard-rwx", "filestore.csi.storage.gke.io")])
    found = list(survey(cluster, "gke", cluster.get("nodes"), render(tmp_path, platform="gke")))
    assert [each.topic for each in found if each.state != "ok"] == ["schedulers"]
    assert cluster.changes == []


def test_each_lack_comes_with_its_fix(tmp_path):
    disks = [storage_class("standard-rwx", "pd.csi.storage.gke.io"), storage_class("files", "nfs.csi.k8s.io")]
    cluster = Cluster([node(L4, 0), *disks], version="v1.30.2", denied=["create pods/exec"])
    assert has(said(tmp_path, cluster, "version"), "missing", "Upgrade to 1.31")
    assert has(said(tmp_path, cluster, "GPUs"), "missing", "device plugin")
    assert has(
        said(tmp_path, cluster, "storage"), "missing", "cannot be shared. Set storageClassName under `storage` to files"
    )
    assert has(said(tmp_path, cluster, "schedulers", kueue={}), "missing", "The Run is for Kueue")
    assert has(said(tmp_path, cluster, "rights"), "missing", "create pods/exec")
    assert has(said(tmp_path, Cluster([node({})]), "nodes"), "warning", "gke-accelerator")


def test_a_namespace_that_is_not_there_has_neither_room_nor_rights(tmp_path):
    cluster = Cluster(namespace="other")
    assert has(said(tmp_path, cluster, "namespace"), "missing", "no namespace default")
    assert said(tmp_path, cluster, "rights") == said(tmp_path, cluster, "limits") == set()
    assert said(tmp_path, Cluster(forbidden=["namespaces"]), "namespace") == set()


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"notify": {"secret": "hook"}}, "no Secret hook, so nobody will be notified"),
        ({"notify": {"secret": "tokens"}}, "no key url, so nobody will be notified"),
        ({"envFrom": [{"secretRef": {"name": "more"}}]}, "no Secret more, so the pods cannot start"),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "tokens", "key": "b"}}}]}, "no key b"),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "tokens", "key": "a"}}}]}, None),
        ({"envFrom": [{"secretRef": {"name": "more", "optional": True}}, {"secretRef": {"name": "tokens"}}]}, None),
    ],
)
def test_a_secret_that_the_run_needs_is_named_beforehand(tmp_path, spec, words):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tokens"}, "data": {"a": ""}}
    lines = said(tmp_path, Cluster([secret]), "secrets", **spec)
    assert has(lines, "missing", words) if words else not lines
    assert has(said(tmp_path, Cluster(forbidden=["secrets"]), "secrets", **spec), "unchecked", "Secrets")


def test_what_may_not_be_read_is_not_called_missing(tmp_path):
    cluster = Cluster(forbidden=["nodes", STORAGE_CLASSES, "resourcequotas"])
    for topic in ("GPUs", "storage", "limits"):
        assert {line.partition(":")[0] for line in said(tmp_path, cluster, topic)} == {"unchecked"}


@pytest.mark.parametrize(
    ("cluster", "warns"),
    [
        (Cluster([storage_class("azurefile-csi-premium", AZURE_FILES)]), True),
        (Cluster(forbidden=[STORAGE_CLASSES]), True),
        (Cluster([storage_class("azurefile-csi-premium", AZURE_FILES, mountOptions=["uid=1000"])]), False),
        (Cluster([storage_class("azurefile-csi-premium", AZURE_FILES, parameters={"protocol": "nfs"})]), False),
    ],
)
def test_a_class_on_which_a_copy_fails_is_named_beforehand(tmp_path, cluster, warns):
    assert has(said(tmp_path, cluster, "storage", "aks"), "warning", "shutil.copy") == warns


@pytest.mark.parametrize(
    ("news", "topic", "state", "words"),
    [
        ({"gigabits": 1, "transports": [], "nodes": ["a", "b"]}, "network", "ok", "between a and b"),
        ({"gigabits": 1, "transports": [], "nodes": ["a"]}, "network", "ok", "within the one node a"),
        ({"volume": VOLUME}, "volume", "ok", "0.83 billion parameters"),
        ({"volume": VOLUME | {"winners": 2}}, "lease", "missing", "both create"),
        ({"volume": VOLUME | {"delay": 30}}, "lease", "warning", "took 30 s"),
        ({"volume": VOLUME | {"is_shared": False}}, "lease", "missing", "does not see"),
        ({"volume": VOLUME | {"copy_error": "No"}}, "volume", "warning", "shutil.copy"),
        ({"has_same_bits": True}, "recovery", "unchecked", "before a pod was stopped"),
        ({"has_same_bits": False, "resumed_at": 21}, "bits", "missing", "differ"),
        ({"has_same_bits": True, "resumed_at": 0}, "recovery", "missing", "21 steps had to be taken again"),
    ],
)
def test_a_proof_that_fails_says_so(news, topic, state, words):
    facts = {"save_seconds": 100, "waits_at": 20, "waited_until": 0, "resumed_by": 9} | news
    found = verdicts(facts, facts)
    assert any((each.topic, each.state) == (topic, state) and words in each.message for each in found)


def test_a_run_that_lost_a_pod_before_it_had_measured_proves_nothing():
    facts = {"has_same_bits": True, "resumed_at": 0, "resumed_by": 9}
    assert [each.state for each in verdicts(facts, facts)] == ["unchecked"]
