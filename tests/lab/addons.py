"""Starts real controllers beside the test cluster's API server, with their admission webhooks on."""

import base64
import json
import shutil
import subprocess
import sys

import yaml

from tests.lab import upstream
from tests.lab.lab import API
from tests.support import BIN, ROOT, TOOLS, wait_until

PROGRAMS = ROOT / ".tools/addons"
GIT_URL = f"http://{API}:8000/cgi-bin/git"
_WEBHOOK_PORTS = {"jobset": 9441, "volcano": 9442, "trainer": 9443, "kueue": 9444}
_KUEUE_FRAMEWORKS = {
    "jobs": "batch/job",
    "jobsets": "jobset.x-k8s.io/jobset",
    "trainjobs": "trainer.kubeflow.org/trainjob",
}


def start(lab, *names):
    """Returns once each is ready. One that runs already is left as it is."""
    for name in names:
        lab.once(name, lambda name=name: ADDONS[name](Addon(lab, name)))


def program(module, name):
    """Built from tests/lab/tools/MODULE, unless it is up to date."""
    subprocess.run(["make", "--silent", f".tools/addons/{module}/.installed"], cwd=ROOT, check=True)
    return PROGRAMS / module / name


class Addon:
    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self.directory = lab.state / f"{lab.plane}-{name}"
        self.directory.mkdir(exist_ok=True)

    @property
    def port(self):
        return _WEBHOOK_PORTS[self.name] + (100 if self.lab.plane == "manager" else 0)

    def run(self, log, *command, **env):
        self.lab.cluster(
            "start", f"{self.directory.name}-{log}", "env", *(f"{k}={v}" for k, v in env.items()), *command
        )

    def wait_for(self, *command):
        try:
            wait_until(
                lambda: self.lab.run(*command, check=False).returncode == 0,
                f"{self.name} to start",
                pause=0.5,
            )
        except AssertionError:
            for log in self.lab.state.glob(f"log/{self.directory.name}-*"):
                print(log.name, log.read_text()[-3000:], sep="\n", file=sys.stderr)
            raise

    def wait_for_port(self, port):
        self.wait_for("bash", "-c", f": </dev/tcp/{API}/{port}")

    def create(self, kind, name, namespace=None, api_version="v1", labels=None, **fields):
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        self.lab.apply([{"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}])

    def define(self, group=None):
        definitions = upstream.definitions(self.name, group)
        self.lab.apply(definitions)
        # It fails at once on a CRD that has no conditions yet, so it is tried again.
        self.wait_for(
            "kubectl",
            "wait",
            "--for=condition=Established",
            *(f"crd/{each['metadata']['name']}" for each in definitions),
        )

    def certificates(self, place):
        """The cluster's own is valid for the address on which the webhooks listen."""
        (directory := self.directory / place).mkdir(parents=True, exist_ok=True)
        for name in ("tls.crt", "tls.key"):
            shutil.copy(self.lab.state / name, directory)
        return str(directory)

    def configuration(self, api_version, **fields):
        quiet = {"leaderElection": {"leaderElect": False}, "health": {"healthProbeBindAddress": "0"}}
        fields["webhook"] = fields.get("webhook", {}) | {"port": self.port}
        fields["metrics"] = fields.get("metrics", {}) | {"bindAddress": "0"}
        (file := self.directory / "configuration.json").write_text(
            json.dumps({"apiVersion": api_version, "kind": "Configuration", **quiet, **fields})
        )
        return f"--config={file}"

    def webhooks(self):
        return [each for each in upstream.objects(f"{self.name}/webhooks.yaml") if "webhooks" in each]

    def register(self, configurations, prefix):
        """With no kube-proxy, the API server reaches a webhook by its address and not through a Service."""
        authority = base64.b64encode((self.lab.state / "tls.crt").read_bytes()).decode()
        for configuration in configurations:
            configuration["metadata"]["name"] = prefix + configuration["metadata"]["name"]
            for hook in configuration["webhooks"]:
                url = f"https://{API}:{self.port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": authority}
        self.lab.apply(configurations)

    def serve(self, configurations):
        self.wait_for_port(self.port)
        # Three projects give theirs the same names.
        self.register(configurations, f"{self.name}-")


def _jobset(addon):
    addon.define("jobset.x-k8s.io")
    served = {"certDir": addon.certificates("certs")}
    fields = {"internalCertManagement": {"enable": False}, "webhook": served, "metrics": served}
    addon.run(
        "controller", program("jobset", "jobset"), addon.configuration("config.jobset.x-k8s.io/v1alpha1", **fields)
    )
    configurations = addon.webhooks()
    for hook in (hook for each in configurations for hook in each["webhooks"]):
        if hook["rules"][0]["resources"] == ["pods"]:
            label = {"key": "jobset.sigs.k8s.io/jobset-name", "operator": "Exists"}
            hook["objectSelector"] = {"matchExpressions": [label]}
    addon.serve(configurations)


def _volcano(addon):
    addon.define("volcano.sh")
    addon.create("Namespace", "volcano-system")
    configurations, state = addon.webhooks(), addon.lab.state
    paths = [hook["clientConfig"]["service"]["path"] for each in configurations for hook in each["webhooks"]]
    # Its webhook server looks for these by name, and ends without them.
    addon.register(configurations, "")
    (admission := addon.directory / "admission.conf").touch()
    kubeconfig = f"--kubeconfig={addon.lab.kubeconfig}"
    addon.run(
        "admission",
        program("volcano", "webhook-manager"),
        kubeconfig,
        f"--webhook-url=https://{API}:{addon.port}",
        f"--port={addon.port}",
        f"--tls-cert-file={state}/tls.crt",
        f"--tls-private-key-file={state}/tls.key",
        f"--ca-cert-file={state}/tls.crt",
        f"--admission-conf={admission}",
        f"--enabled-admission={','.join(paths)}",
    )
    addon.wait_for_port(addon.port)
    alone = kubeconfig, "--leader-elect=false"
    addon.run("controllers", program("volcano", "controller-manager"), *alone, KUBE_POD_NAMESPACE="volcano-system")
    settings = f"--scheduler-conf={set_volcano_actions(addon.lab)}"
    addon.run("scheduler", program("volcano", "scheduler"), *alone, settings, DEBUG_SOCKET_DIR=addon.directory)
    addon.wait_for("kubectl", "wait", "--for=jsonpath={.status.state}=Open", "queues.scheduling.volcano.sh/default")


def set_volcano_actions(lab, actions=None):
    """By default those that Volcano ships. Its scheduler watches the file."""
    settings = yaml.safe_load(upstream.file("volcano/volcano-scheduler.conf").read_text())
    settings["actions"] = actions or settings["actions"]
    (directory := lab.state / f"{lab.plane}-volcano/settings").mkdir(exist_ok=True)
    (directory / "scheduler.conf").write_text(yaml.safe_dump(settings))
    return directory / "scheduler.conf"


def _trainer(addon):
    start(addon.lab, "jobset")
    # It looks for the kinds that it watches only when it starts.
    Addon(addon.lab, "volcano").define("volcano.sh")
    addon.define("trainer.kubeflow.org")
    addon.certificates("k8s-webhook-server/serving-certs")
    fields = {"certManagement": {"enable": False}, "metrics": {"secureServing": False}}
    configuration = addon.configuration("config.trainer.kubeflow.org/v1alpha1", **fields)
    addon.run("controller", program("trainer", "trainer-controller-manager"), configuration, TMPDIR=addon.directory)
    addon.serve(addon.webhooks())
    addon.wait_for("kubectl", "apply", f"--filename={upstream.file('trainer/torch_distributed.yaml')}")


def _kueue(addon):
    start(addon.lab, "trainer")
    addon.define("kueue.x-k8s.io")
    addon.create("Namespace", "kueue-system")
    configuration = addon.configuration(
        "config.kueue.x-k8s.io/v1beta2",
        namespace="kueue-system",
        internalCertManagement={"enable": False},
        webhook={"certDir": addon.certificates("etc/kueue/metrics/certs")},
        featureGates={"VisibilityOnDemand": False},
        integrations={"frameworks": list(_KUEUE_FRAMEWORKS.values())},
    )
    # It wants a certificate at a fixed place in /etc.
    own_etc = "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', addon.directory / "etc"
    addon.run("controller", *own_etc, program("kueue", "kueue"), configuration)
    configurations = addon.webhooks()
    for each in configurations:
        each["webhooks"] = [
            hook
            for hook in each["webhooks"]
            if hook["rules"][0]["apiGroups"] == ["kueue.x-k8s.io"]
            or hook["rules"][0]["resources"][0] in _KUEUE_FRAMEWORKS
        ]
    addon.serve(configurations)


def _git(addon):
    """Serves each repository below `repositories(lab)` at GIT_URL/NAME."""
    (script := addon.directory / "cgi-bin/git").parent.mkdir()
    script.write_text(
        f"#!/bin/sh\nGIT_PROJECT_ROOT={repositories(addon.lab)} GIT_HTTP_EXPORT_ALL=1 exec git http-backend\n"
    )
    script.chmod(0o755)
    addon.run("server", "busybox", "httpd", "-f", "-p", f"{API}:8000", "-h", addon.directory)
    addon.wait_for_port(8000)


def repositories(lab):
    return lab.directory / "repositories"


def _flux(addon):
    start(addon.lab, "git")
    addon.define()
    addon.create("Namespace", "flux-system")
    # As `flux install` makes it.
    addon.create("ServiceAccount", "kustomize-controller", "flux-system")
    account = "--serviceaccount=flux-system:kustomize-controller"
    addon.lab.kubectl("create", "clusterrolebinding", "flux", "--clusterrole=cluster-admin", account)
    quiet = "--metrics-addr=0", "--health-addr=0"
    storage = f"--storage-path={addon.directory}", f"--storage-addr={API}:9090", f"--storage-adv-addr={API}:9090"
    addon.run("source", program("flux-source", "source-controller"), *quiet, *storage, RUNTIME_NAMESPACE="flux-system")
    controller = program("flux-kustomize", "kustomize-controller")
    addon.run("kustomize", controller, *quiet, "--requeue-dependency=2s", RUNTIME_NAMESPACE="flux-system")
    addon.wait_for_port(9090)


def _argocd(addon):
    """With what examples/gitops/argocd/setup adds: the health checks, and our plugin as a process of its own."""
    start(addon.lab, "git")
    addon.define()
    addon.create("Namespace", "argocd")
    own = {"namespace": "argocd", "labels": {"app.kubernetes.io/part-of": "argocd"}}
    health = yaml.safe_load((ROOT / "examples/gitops/argocd/setup/health.yaml").read_text())["data"]
    addon.create("ConfigMap", "argocd-cm", data=health, **own)
    addon.create("Secret", "argocd-secret", stringData={"server.secretkey": "lab"}, **own)
    anywhere = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    addon.create("AppProject", "default", "argocd", "argoproj.io/v1alpha1", spec=anywhere)
    shutil.copy(ROOT / "images/argocd-plugin.yaml", addon.directory / "plugin.yaml")
    env = {
        f"ARGOCD_{name}": addon.directory / name for name in ("PLUGINSOCKFILEPATH", "TLS_DATA_PATH", "SSH_DATA_PATH")
    }
    env["TMPDIR"] = addon.directory / "tmp"
    for directory in env.values():
        directory.mkdir()
    env |= {"ARGOCD_FAKE_IN_CLUSTER": "true", "ARGOCD_GPG_ENABLED": "false", "PATH": f"{BIN}:{TOOLS}:/usr/bin:/bin"}

    def run(role, *flags):
        addon.run(role, program("argocd", "cmd"), *flags, ARGOCD_BINARY_NAME=f"argocd-{role}", **env)

    addon.run("redis", "redis-server", "--bind", API, "--protected-mode", "no", "--save", "", "--dir", addon.directory)
    addon.wait_for_port(6379)
    run("cmp-server", f"--config-dir-path={addon.directory}")
    run("repo-server", f"--redis={API}:6379")
    addon.wait_for_port(8081)
    run("application-controller", f"--redis={API}:6379", f"--repo-server={API}:8081", "--namespace=argocd")
    addon.wait_for_port(8082)


ADDONS = {
    "jobset": _jobset,
    "volcano": _volcano,
    "trainer": _trainer,
    "kueue": _kueue,
    "git": _git,
    "flux": _flux,
    "argocd": _argocd,
}
