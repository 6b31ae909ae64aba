"""mpirun starts its ranks over ssh, and cannot. An MPIJob's workers run a command that starts no ssh daemon, or a
VolcanoJob reads hosts from a file that its `svc` plugin does not write. A warning, as the image may make up for it."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod import Pod
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.objects import text, texts
from torchgang.workloads import mpijob, volcanojob

_HOST_FILE = re.compile(r"/etc/volcano/[\w-]+\.host\b")
_STARTS_NOTHING = {"sleep", "tail", "echo"}


def check_gang(target: Target) -> Iterator[Fault]:
    # The older versions' launcher uses kubectl exec.
    uses_ssh = target.gang.api is mpijob.API and text(target.gang.manifest, "apiVersion").endswith("v2beta1")
    for pod in target.firsts:
        if target.gang.api is volcanojob.API:
            yield from _host_files(target, pod)
        elif uses_ssh and pod.group.role == "worker" and _only_waits(pod):
            message = "This takes the place of the workers' ssh daemon, so the launcher cannot reach them."
            fix = "Remove the command, or end it with `/usr/sbin/sshd -De`."
            yield Fault(target.at_container(pod.group, "command"), message, fix, proven=False)


def _only_waits(pod: Pod) -> bool:
    container = pod.group.container
    programs = {command.program for command in pod.commands}
    return bool(container.get("command") and programs) and programs <= _STARTS_NOTHING and "lifecycle" not in container


def _host_files(target: Target, pod: Pod) -> Iterator[Fault]:
    written = " ".join(texts(pod.group.container, "command") + texts(pod.group.container, "args"))
    files = [f"/etc/volcano/{group.name.replace('-', '_')}.host" for group in target.gang.groups]
    for path in dict.fromkeys(_HOST_FILE.findall(written)):
        if pod.read_file(path) is None and all(map(is_known, files)):
            fix = "List the svc plugin." if path in files else f"The svc plugin writes {' and '.join(files[:4])}."
            yield Fault(target.at_setting(pod, path), f"Nothing writes {path}.", fix, proven=False)
