"""Runs each Dockerfile's steps with no Docker: a directory stands for a stage, and a bare Python for its base image."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv

import yaml

from tests.function.runs import resource_list
from tests.support import ROOT
from torchgang.kube import manifests

# The directories that the images write to.
OWN_PATH = re.compile(r"(?<![\w./])/(opt|src|home|tmp)\b")
PASSED_ON = re.compile(r"PIP_.*|SSL_.*|.*_CA_BUNDLE|(?i:.*_proxy)")


class Image:
    def __init__(self, dockerfile, scratch):
        self.root, self.instructions = scratch / "root", {}
        stages, stage = {}, None
        text = re.sub(r"(?m)^#.*\n|\\\n", "", dockerfile.read_text())
        for word, _, rest in (line.partition(" ") for line in text.splitlines() if line):
            self.instructions[word] = rest
            if word == "FROM":
                if stage:
                    stages[stage] = self.root.rename(scratch / stage)
                stage = rest.split()[-1]
                self._start()
            elif word == "COPY":
                *flags, source, target = rest.split()
                origin = stages[flags[0].removeprefix("--from=")] if flags else ROOT
                self._copy(origin / source.lstrip("/"), self.directory / self.inside(target))
            elif word == "RUN":
                self.run("sh", "-ec", self.inside(rest))
            elif word == "WORKDIR":
                self.directory = self.root / self.inside(rest)
                self.directory.mkdir(parents=True)
            elif word == "ENV":
                name, _, value = self.inside(rest).partition("=")
                self.env[name] = value.replace(f"${name}", self.env.get(name, ""))
            else:
                assert word in ("USER", "ENTRYPOINT"), f"nothing stands in for {word}"

    def inside(self, text):
        return OWN_PATH.sub(lambda found: f"{self.root}{found[0]}", text)

    def run(self, *command, **options):
        done = subprocess.run(command, **{"cwd": self.directory} | options, env=self.env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def _start(self):
        venv.create(self.root / "usr", with_pip=True, symlinks=True)
        self.directory = self.root
        self.env = {name: value for name, value in os.environ.items() if PASSED_ON.fullmatch(name)}
        self.env |= {"PATH": f"{self.root}/usr/bin:{os.defpath}", "HOME": os.environ["HOME"]}

    @staticmethod
    def _copy(source, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_file():
            shutil.copy(source, target)
            return
        ignored = shutil.ignore_patterns(*(ROOT / ".dockerignore").read_text().split()) if source == ROOT else None
        shutil.copytree(source, target, symlinks=True, ignore=ignored, dirs_exist_ok=True)


def test_the_function_image_is_a_function_and_argo_cds_plugin(tmp_path):
    image = Image(ROOT / "images/function.Dockerfile", tmp_path)

    answer = image.run(*json.loads(image.instructions["ENTRYPOINT"]), input=resource_list([], nodes=3))
    plugin = yaml.safe_load((image.root / "home/argocd/cmp-server/config/plugin.yaml").read_text())["spec"]["generate"]
    synced = image.run(*plugin["command"], *plugin["args"], cwd=ROOT / "examples/gitops/run")

    (job,) = filter(manifests.is_workload, manifests.load(answer)[0]["items"])
    assert job["spec"]["parallelism"] == 3
    assert manifests.load(synced)[-1]["kind"] == "JobSet"
    assert sys.prefix not in image.run("torchgang", "path")


def test_the_training_image_is_the_default_one_with_tensorboard(tmp_path):
    image = Image(ROOT / "images/training.Dockerfile", tmp_path)
    assert f"image: {image.instructions['FROM']}\n" in (ROOT / "base/job.yaml").read_text()
    assert f"tensorboard=={image.run('tensorboard', '--version')}" in (ROOT / "constraints.txt").read_text()
