"""A git repository that is served inside the cluster, and Flux and Argo CD set up on it with examples/gitops."""

import json
import secrets
import shutil

import yaml

from tests.controllers.runs import SMALL, STEPS, Run, patch
from tests.function.runs import run_program, write_files
from tests.lab import addons
from tests.support import ROOT, git, put, wait_until
from torchgang.kube import manifests
from torchgang.kube.objects import annotations_of
from torchgang.render import render_path

EXAMPLES = ROOT / "examples/gitops"
HEALTH = {
    "flux": {"queued": "Ready", "training": "Ready", "finished": "Ready", "failed": "Failed"},
    "argocd": {"queued": "Suspended", "training": "Progressing", "finished": "Healthy", "failed": "Degraded"},
}


class Overlay(Run):
    """The example's plain overlay, on CPUs and with the tests' loop in place of our trainer."""

    def __init__(self, space, tolerations):
        self.tolerations = [put("/spec/template/spec/tolerations", tolerations)] if tolerations else []
        super().__init__(space, "resnet-train")

    def change(self, resources=SMALL["resources"]):
        for name in ("base", "components", "finalize", "overlays", "trainer"):
            shutil.copytree(
                ROOT / name, self.directory / name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pyc")
            )
        kustomization = yaml.safe_load((EXAMPLES / "overlay/kustomization.yaml").read_text())
        small = [put("trainer/resources", resources), *self.tolerations]
        kustomization |= {
            "resources": ["../../../overlays/local"],
            "namespace": self.space.name,
            "configMapGenerator": [
                {"name": "params", "behavior": "merge", "literals": [f"steps={STEPS}"]},
                {"name": "code", "behavior": "replace", "files": ["train.py"]},
            ],
            "patches": [{"target": {"kind": "Job"}, "patch": json.dumps(small)}],
        }
        self.file = self.directory / "examples/gitops/overlay"
        script = (ROOT / "tests/controllers/src/train.py").read_text()
        write_files(self.file, {"kustomization.yaml": yaml.safe_dump(kustomization), "train.py": script})
        self.objects = render_path(self.file)


class Tool:
    """`source` is "overlay", "directory" for a rendered one, or "plugin"."""

    def __init__(self, run, source):
        self.run, self.source, self.lab, self.name = run, source, run.space.lab, run.space.name
        addons.start(self.lab, self.addon)
        self.repository, self.url = addons.repositories(self.lab) / self.name, f"{addons.GIT_URL}/{self.name}"
        self.repository.mkdir(parents=True)
        git(self.repository, "init", "--initial-branch=main")
        self._commit()
        self.objects = self.configure()
        self.lab.apply(self.objects)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.lab.kubectl("get", "--filename=-", "--output=yaml", stdin=manifests.dump(self.objects), check=False))
        self.remove("--wait=false")

    def sync(self):
        """Commits the run as it now is, and has the tool apply all of it, changed or not."""
        self._commit()
        self.apply_all()

    def remove(self, *flags):
        self.lab.kubectl(
            "delete", "--ignore-not-found", *flags, "--filename=-", stdin=manifests.dump(self.objects[::-1])
        )

    def shows(self, health):
        wait_until(
            lambda: self.health() == HEALTH[self.addon][health], f"{self.addon} to show the run as {health}", pause=2
        )

    def get(self, manifest):
        return json.loads(self.lab.kubectl("get", "--filename=-", "--output=json", stdin=json.dumps(manifest)))[
            "items"
        ][0]

    def annotate(self, manifest, note):
        self.lab.kubectl("annotate", "--overwrite", note, "--filename=-", stdin=json.dumps(manifest))

    def _commit(self):
        if self.source == "directory":
            output = self.repository / "examples/gitops/rendered"
            assert run_program("torchgang", "render", self.run.file, "--output-dir", output).returncode == 0
        else:
            place = "examples/gitops/run" if self.source == "plugin" else "."
            shutil.copytree(self.run.directory, self.repository / place, dirs_exist_ok=True)
        git(self.repository, "add", "--all")
        git(self.repository, "commit", "--allow-empty", "--message=Change the run")
        self.commit = (self.repository / ".git/refs/heads/main").read_text().strip()


class Flux(Tool):
    addon = "flux"

    def configure(self):
        has_runtime = any(each["kind"].endswith("Runtime") for each in self.run.objects)
        example = "overlay" if self.source == "overlay" else "trainjob" if has_runtime else "run"
        text = (EXAMPLES / f"flux/{example}.yaml").read_text().replace("wide-resnet", self.name)
        kustomizations = manifests.load(text.replace("name: resnet", f"name: {self.name}"))
        for each in kustomizations:
            each["spec"]["sourceRef"]["name"] = self.name
        source = {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository"}
        source["metadata"] = {"name": self.name, "namespace": "flux-system"}
        source["spec"] = {"url": self.url, "ref": {"branch": "main"}, "interval": "10m"}
        return [source, *kustomizations]

    def apply_all(self):
        for manifest in self.objects:
            self._reconcile(manifest)
        status = self.get(self.objects[-1])["status"]
        assert status.get("lastAppliedRevision", "").endswith(self.commit), status["conditions"]

    def health(self):
        ready = self._reconcile(self.objects[-1])
        return "Ready" if ready["status"] == "True" else "Failed" if "'Failed'" in ready["message"] else ready

    def _reconcile(self, manifest):
        self.annotate(manifest, f"reconcile.fluxcd.io/requestedAt={(token := secrets.token_hex(4))}")

        def done():
            status = self.get(manifest).get("status", {})
            ready = next((each for each in status.get("conditions", ()) if each["type"] == "Ready"), None)
            has_ended = ready and ready["reason"] not in ("Progressing", "DependencyNotReady")
            return status.get("lastHandledReconcileAt") == token and has_ended and ready

        return wait_until(done, "Flux to reconcile", seconds=180, pause=1)


class ArgoCD(Tool):
    addon = "argocd"

    def configure(self):
        application = yaml.safe_load(
            (EXAMPLES / f"argocd/{'overlay' if self.source == 'overlay' else 'run'}.yaml").read_text()
        )
        # With it, deleting the Application deletes what it has made, as `argocd app delete` does.
        application["metadata"] |= {"name": self.name, "finalizers": ["resources-finalizer.argocd.argoproj.io"]}
        spec = application["spec"]
        spec["source"]["repoURL"], spec["destination"]["namespace"] = self.url, self.name
        if self.source == "directory":
            spec["source"]["path"] = "examples/gitops/rendered"
            del spec["source"]["plugin"]
        return [application]

    def apply_all(self):
        self._wait_until_synced()
        (application,) = self.objects
        by_hand = {
            "prune": True,
            "revision": self.commit,
            "syncOptions": application["spec"]["syncPolicy"]["syncOptions"],
        }
        patch(self.lab, f"application/{self.name}", {"operation": {"sync": by_hand}}, "--namespace=argocd")
        operation = self._wait_until_synced()["operationState"]
        assert (operation["phase"], operation["syncResult"]["revision"]) == ("Succeeded", self.commit), operation

    def health(self):
        return self.get(self.objects[0]).get("status", {}).get("health", {}).get("status")

    def _wait_until_synced(self):
        self.annotate(self.objects[0], "argocd.argoproj.io/refresh=normal")

        def synced():
            live = self.get(self.objects[0])
            sync = live.get("status", {}).get("sync", {})
            is_idle = "operation" not in live and "argocd.argoproj.io/refresh" not in annotations_of(live)
            return is_idle and (sync.get("status"), sync.get("revision")) == ("Synced", self.commit) and live["status"]

        return wait_until(synced, "Argo CD to sync", seconds=150, pause=1)
