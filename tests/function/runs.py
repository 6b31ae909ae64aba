"""Writing Runs, rendering them by either route, and reading the result."""

import io
import json
import os
import re
import subprocess
import tarfile
from base64 import b64decode
from dataclasses import replace

import pytest
import yaml

from tests import forks
from tests.support import BIN, TOOLS, write_overlay
from torchgang.errors import FindingsError
from torchgang.kube import manifests
from torchgang.kube.objects import name_of
from torchgang.programs import kustomize
from torchgang.render import render_path
from torchgang.schemas import crds
from torchgang.schemas.check import check_each

HEADER = "apiVersion: torchgang.dev/v1alpha1\nkind: Run\nmetadata: {name: demo}\n"
FUNCTION = {"config.kubernetes.io/function": "exec: {path: torchgang-fn}"}


class Rendered(list):
    def of(self, kind):
        return [manifest for manifest in self if manifest["kind"] == kind]

    def role(self, role):
        return [manifest for manifest in self if manifests.role(manifest) == role]

    @property
    def job(self):
        (job,) = self.of("Job")
        return job

    @property
    def revision(self):
        return self.job["metadata"]["name"]

    @property
    def experiment(self):
        return self.env["TORCHGANG_EXPERIMENT"]

    @property
    def pod(self):
        return self.job["spec"]["template"]["spec"]

    @property
    def container(self):
        return next(container for container in self.pod["containers"] if container["name"] == "trainer")

    @property
    def env(self):
        return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in self.container["env"]}

    @property
    def volumes(self):
        return {volume["name"]: volume for volume in self.pod["volumes"]}

    @property
    def params(self):
        return self.role("params")[0].get("data", {})

    @property
    def selection(self):
        """For each alternative, the values that each node label may have."""
        required = self.pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        return [{each["key"]: each["values"] for each in t["matchExpressions"]} for t in required["nodeSelectorTerms"]]

    @property
    def parts(self):
        return {key: b64decode(text) for each in self.role("code") for key, text in each["binaryData"].items()}

    @property
    def sent(self):
        """The names of the user's files that travel."""
        return tarfile.open(fileobj=io.BytesIO(b"".join(part for _, part in sorted(self.parts.items())))).getnames()

    def without_hashes(self):
        text = json.dumps(sorted(self, key=lambda manifest: (manifest["kind"], manifests.role(manifest) or "")))
        text = re.sub(r'"(train-)?(train|code|launcher|loop|pod-[a-z]+|params)-[a-z0-9]{10}"', r'"\2"', text)
        text = re.sub(r'(?<="name": )"pod-(?:gang|workers)"', '"launcher"', text)
        text = re.sub(r'"pod-(?:checkpoint|trainers)"', '"loop"', text)
        objects = Rendered(json.loads(text))
        # Without the function, the launcher names the experiment.
        objects.job["metadata"]["labels"].pop(manifests.EXPERIMENT, None)
        next(entry for entry in objects.container["env"] if entry["name"] == "TORCHGANG_EXPERIMENT")["value"] = ""
        return objects


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_run(directory, metadata=None, **spec):
    metadata = {"name": "demo", "annotations": FUNCTION} | (metadata or {})
    run = {"apiVersion": "torchgang.dev/v1alpha1", "kind": "Run", "metadata": metadata, "spec": spec}
    write_files(directory, {"run.yaml": json.dumps(run, indent=1, ensure_ascii=False)})
    return directory / "run.yaml"


def render(directory, metadata=None, **spec):
    return Rendered(render_path(write_run(directory, metadata, **spec)))


def render_text(directory, content, *overrides):
    write_files(directory, {"run.yaml": content})
    return Rendered(render_path(directory / "run.yaml", overrides))


def refusal(directory, metadata=None, **spec):
    """The errors for a Run that must not render, as one text."""
    with pytest.raises(FindingsError) as raised:
        render(directory, metadata, **spec)
    return "\n".join(str(finding) for finding in raised.value.findings if finding.severity == "error")


def with_function(directory, platform, **fields):
    """A kustomization that lists the directory's run.yaml last."""
    write_overlay(directory, platform, finalize=False, transformers=["run.yaml"], **fields)
    return directory


def build(directory):
    return Rendered(kustomize.build(directory, functions=True))


def run_program(name, *arguments, **options):
    path = os.pathsep.join([str(BIN), str(TOOLS), os.environ["PATH"]])
    if module := {"torchgang": "torchgang.cli", "torchgang-fn": "torchgang.function"}.get(name):
        options = {"text": False, "env": os.environ | {"PATH": path}} | options
        return forks.run("cli", forks.program, module, name, *arguments, **options)
    return subprocess.run([name, *arguments], capture_output=True, env=os.environ | {"PATH": path}, **options)


def resource_list(items, **spec):
    run = yaml.safe_load(HEADER) | {"spec": spec}
    wrapper = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": items, "functionConfig": run}
    return json.dumps(wrapper, ensure_ascii=False).encode()


def crd_directory():
    """Where the real CRDs are, with no download."""
    if named := crds.directory():
        return named
    if not all(pin.cached.exists() for pin in crds.pins()):
        pytest.skip(f"no CRDs: set {crds.DIRECTORY}, or download them with `python -m torchgang.schemas.crds`")
    return crds.cache_directory()


def validate(objects, kubernetes_version):
    found = zip(objects, check_each(objects, kubernetes_version), strict=True)
    return [replace(each, resource=f"{one.get('kind')}/{name_of(one)}") for one, own in found for each in own]
