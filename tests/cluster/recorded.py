"""Stands in for a cluster, with objects that it once held."""

import json
import re
import subprocess
from pathlib import Path

from torchgang.kube.objects import kind_of, labels_of, name_of
from torchgang.programs.kubectl import Forbidden, Kubectl


def observed(name):
    """What Kueue 0.19.2 wrote on Kubernetes 1.34.3."""
    return json.loads((Path(__file__).with_name("observed") / f"{name}.json").read_text())["items"]


def resource_of(manifest):
    group, kind = kind_of(manifest)
    return f"{kind.lower()}{'e' * kind.endswith('s')}s.{group}".rstrip(".")


def selects(selector, labels):
    terms = re.findall(r"([^,= ]+)(?:=([^,]*)| in \((.*?)\))?(?:,|$)", selector)
    return all(key in labels and (not one + some or labels[key] in (one + some).split(",")) for key, one, some in terms)


class Recorded(Kubectl):
    """Lists what it is given, and notes every change that it is asked for. `log` may have one for each pod."""

    def __init__(self, objects, *, forbidden=(), log="", refusal=""):
        super().__init__(namespace="default", context=None, kubeconfig=None)
        self.objects, self.forbidden, self.log, self.changes = objects, forbidden, log, []
        self.refusal, self._config, self.asked = refusal, {}, []
        self.resources = {"pods", "events", "nodes", *map(resource_of, objects)}

    def get(self, resource, *flags):
        if resource in self.forbidden:
            raise Forbidden(resource)
        found = [each for each in self.objects if resource_of(each) == resource]
        for flag, _, value in (flag.partition("=") for flag in flags):
            if value.startswith("metadata.name="):
                found = [each for each in found if name_of(each) == value.partition("=")[2]]
            elif flag == "--selector":
                found = [each for each in found if selects(value, labels_of(each))]
        return found

    def get_permitted(self, resources, *flags):
        return [each for resource in resources for each in self.get(resource, *flags)]

    def run(self, *arguments, objects=None):
        self.changes.append(" ".join([*arguments, *map(name_of, objects or ())]))
        return ""

    def get_named(self, resource, name):
        return next(iter(self.get(resource, f"--field-selector=metadata.name={name}")), None)

    def start(self, *arguments, stderr=None):
        self.asked.append(arguments[:2])
        log = self.log.get(arguments[1], "") if isinstance(self.log, dict) else self.log
        command = ["sh", "-c", 'printf %s "$0" >&2; exit 1', self.refusal] if self.refusal else ["printf", "%s", log]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr)
