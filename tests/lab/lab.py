"""Drives the cluster that tests/lab/cluster starts."""

import contextlib
import fcntl
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, put, wait_until
from torchgang.kube import manifests

SCRIPT = Path(__file__).with_name("cluster")
NODES = ("node1", "node2")
API = "10.77.0.1"
SHARED = "TORCHGANG_LAB"  # names the directory of a cluster that several processes use
FIT_THE_NODES = [put("trainer/resources/requests/cpu", "250m"), put("trainer/resources/requests/memory", "1Gi")]
NEEDED = ("containerd", "ctr", "busybox", "iptables", "ip", "openssl", "nsenter", "unshare", "pgrep")


class Lab:
    def __init__(self, directory, plane="main"):
        self.directory, self.plane = directory, plane
        self.state = directory / "cluster"
        self.kubeconfig = self.state / f"{plane}.kubeconfig"
        self.env = {
            **os.environ,
            "HOME": str(directory),  # kubectl keeps a cache there
            "LAB_DIR": str(self.state),
            "LAB_PLANE": plane,
            "LAB_TOOLS": str(ROOT / ".tools/cluster"),
            "LAB_VENV": sys.prefix,
        }
        self._images = set()

    def cluster(self, *arguments, stdin=None, check=True, timeout=240):
        command = [str(word) for word in (SCRIPT, *arguments)]
        done = subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, timeout=timeout)
        assert not (check and done.returncode), f"{' '.join(command[1:])}\n{done.stdout}{done.stderr}"
        return done

    def run(self, *command, **options):
        """Run a command where the API server can be reached, with the cluster's kubeconfig and kubectl."""
        return self.cluster("run", *command, **options)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options).stdout

    def apply(self, objects):
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=manifests.dump(objects))

    def once(self, name, make):
        """What make() returns, as JSON. Of all the processes that share the cluster, only the first calls it."""
        with (self.directory / f"{self.plane}-{name}.json").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not file.seek(0, os.SEEK_END):
                json.dump(make(), file)
            file.seek(0)
            return json.load(file)

    def manager(self):
        """A second control plane, with no nodes, that can reach this one."""
        self.once("manager", lambda: self.cluster("manager").stdout)
        return Lab(self.directory, "manager")

    def offer_image(self, name):
        """Make the image's name resolve, on every node, to this machine's Python environment."""
        if name not in self._images:
            first = name.partition("/")[0]
            has_registry = "/" in name and ("." in first or ":" in first)
            self.cluster("image", name if has_registry else f"docker.io/{'' if '/' in name else 'library/'}{name}")
            self._images.add(name)

    def dress_nodes(self, labels=None, taints=(), gpus=1, nodes=NODES):
        """Give the nodes exactly these extra labels, these taints and this many GPUs."""
        for node in nodes:
            own = {"kubernetes.io/hostname": node, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
            patch = [
                {"op": "replace", "path": "/metadata/labels", "value": own | (labels or {})},
                {"op": "add", "path": "/spec/taints", "value": list(taints)},
                {"op": "add", "path": "/spec/unschedulable", "value": False},
            ]
            self.kubectl("patch", "node", node, "--type=json", "--patch", json.dumps(patch))
        self.set_gpus(gpus, nodes)

    def set_gpus(self, gpus, nodes=NODES):
        status = {"status": {part: {"nvidia.com/gpu": str(gpus)} for part in ("capacity", "allocatable")}}
        for node in nodes:
            self.kubectl("patch", "node", node, "--subresource=status", "--patch", json.dumps(status))

    @contextlib.contextmanager
    def namespace(self, security="restricted", *, quiet=False, name=None, workloads="jobs"):
        """`workloads` are the kinds that make pods or hold quota, as kubectl lists them."""
        space = Namespace(self, name or f"test-{secrets.token_hex(3)}")
        metadata = {"name": space.name, "labels": {"pod-security.kubernetes.io/enforce": security}}
        self.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}])
        wait_until(lambda: space.get("serviceaccounts"), "the default service account")
        try:
            yield space
        finally:
            if not quiet:  # pytest shows this when the test has failed
                print(space.kubectl("get", f"{workloads},pods,events", "--output=wide", check=False), space.logs())
            space.kubectl("delete", workloads, "--all", "--wait=false")
            space.kubectl("delete", "pods", "--all", "--grace-period=1")


class Namespace:
    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self.data, self.output = self.volume("torchgang-data"), self.volume("torchgang-output")

    def volume(self, pvc):
        """The directory behind a PVC."""
        directory = self.lab.directory / "volumes" / self.name / pvc
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o777)
        return directory

    def kubectl(self, *arguments, **options):
        return self.lab.kubectl("--namespace", self.name, *arguments, **options)

    def get(self, kind, *arguments):
        found = json.loads(self.kubectl("get", kind, *arguments, "--output=json"))
        return found.get("items", found)

    def provide(self, text):
        """Stand in for the storage provisioner and the registry that these manifests count on."""
        objects = manifests.load(text)
        if volumes := [self._volume_for(each) for each in objects if each["kind"] == "PersistentVolumeClaim"]:
            self.lab.apply(volumes)
        for image in set(re.findall(r'"image": "(.+?)"', json.dumps(objects))):
            self.lab.offer_image(image)

    def apply(self, text, *flags):
        self.provide(text)
        return self.kubectl("apply", *flags, "--filename=-", stdin=text)

    def pods(self, job=None):
        """The pods that are not being deleted and have not failed, by index."""
        selector = [f"--selector=batch.kubernetes.io/job-name={job}"] if job else []
        return {
            int(pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]): pod
            for pod in self.get("pods", *selector)
            if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
            if "batch.kubernetes.io/job-completion-index" in pod["metadata"].get("labels", {})
        }

    def logs(self, *flags):
        selector = "--selector=torchgang.dev/run"
        return self.kubectl("logs", selector, "--tail=-1", "--prefix", "--ignore-errors", *flags, check=False)

    def termination_messages(self):
        states = (each["state"] for pod in self.get("pods") for each in pod["status"].get("containerStatuses", ()))
        return [state["terminated"].get("message", "") for state in states if "terminated" in state]

    def evict(self, pod):
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        self.lab.kubectl("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))

    def kill(self, pod):
        """SIGKILL for its container, as when the node runs out of memory."""
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        socket = self.lab.state / pod["spec"]["nodeName"] / "containerd.sock"
        self.lab.run("ctr", f"--address={socket}", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container)

    def wait_for_jobs(self, outcome="Complete", seconds=150):
        """Wait until every Job has ended, see that all ended so, and return them."""

        def ended():
            jobs = self.get("jobs")
            return jobs if jobs and all(map(outcome_of, jobs)) else None

        jobs = wait_until(ended, "the Jobs to end", seconds=seconds, pause=1)
        assert {outcome_of(job) for job in jobs} == {outcome}
        return jobs

    def _volume_for(self, pvc):
        name, spec = pvc["metadata"]["name"], pvc["spec"]
        return {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"{self.name}-{name}"},
            "spec": {
                "accessModes": spec["accessModes"],
                "capacity": spec["resources"]["requests"],
                "storageClassName": spec.get("storageClassName", ""),
                "claimRef": {"namespace": self.name, "name": name},
                "hostPath": {"path": str(self.volume(name))},
            },
        }


def outcome_of(job):
    reached = {each["type"] for each in job["status"].get("conditions", ()) if each["status"] == "True"}
    return next(iter(reached & {"Complete", "Failed"}), None)


@contextlib.contextmanager
def running_lab(nodes=2):
    missing = [name for name in NEEDED if not shutil.which(name, path="/usr/sbin:/usr/bin:/sbin:/bin")]
    if sys.platform != "linux" or os.geteuid() or missing:
        raise RuntimeError(
            f"the test cluster needs root on Linux, and {', '.join(missing or NEEDED)}: see tests/lab/README.md"
        )
    # Short, because containerd's socket lies in it.
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp") as directory:
        lab = Lab(Path(directory))
        try:
            lab.cluster("up", nodes)
            yield lab
        finally:
            lab.cluster("down")
