"""A pod asks a ConfigMap for what it does not give: a key that it lacks, or a script that is not among its files or is
not executable."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from torchgang.checks.model.context import Place, Target
from torchgang.checks.model.launchers import runs_python
from torchgang.checks.model.pod import Pod
from torchgang.checks.model.shell import ShellCommand
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.errors import suggest
from torchgang.kube.catalog import CONFIG_MAP
from torchgang.kube.objects import Object, mapping, mappings, text

_DEFAULT_MODE, _EXECUTE = 0o644, 0o111


def check_gang(target: Target) -> Iterator[Fault]:
    for pod in target.firsts:
        for place, reference, key in _keys_asked(target, pod):
            name = text(reference, "name")
            keys = _keys_of(target, name)
            if keys and key not in keys and is_known(key) and reference.get("optional") is not True:
                message = f"The ConfigMap {name} has no key {key}, so the container never starts."
                yield Fault(place, message, suggest(key, keys))
        # With no command, the image's entrypoint decides what becomes of the words.
        for command in pod.commands if pod.group.container.get("command") and not pod.supervised else ():
            if fault := _script_fault(target, pod, command):
                yield fault
        if fault := _not_executable(target, pod):
            yield fault


def _keys_of(target: Target, name: str) -> list[str]:
    """Empty if they are not known."""
    found = target.find(CONFIG_MAP, name)
    keys = [*mapping(found, "data"), *mapping(found, "binaryData")]
    return keys if all(map(is_known, keys)) else []


def _keys_asked(target: Target, pod: Pod) -> Iterator[tuple[Place, Object, str]]:
    group = pod.group
    for number, variable in enumerate(mappings(group.container, "env")):
        if reference := mapping(variable, "valueFrom", "configMapKeyRef"):
            yield target.at_container(group, "env", number), reference, text(reference, "key")
    mounted = {text(mount, "name") for mount in mappings(group.container, "volumeMounts")}
    for number, volume in enumerate(mappings(group.pod, "volumes")):
        for item in mappings(volume, "configMap", "items") if text(volume, "name") in mounted else ():
            yield target.at_template(group, "spec", "volumes", number), volume["configMap"], text(item, "key")


def _script_fault(target: Target, pod: Pod, command: ShellCommand) -> Fault | None:
    words = pod.launch.flags[-1:] if pod.launch and pod.launch.command is command else command.words[1:2]
    is_read = runs_python(command) or command.program in ("sh", "bash", "torchrun", "deepspeed", "accelerate")
    path = next(iter(words), "") if is_read else command.words[0]
    if not command.certain or not path.startswith("/") or not is_known(path) or not (found := pod.volume_at(path)):
        return None
    mount, source = found[0], mapping(found[1], "configMap")
    name, items = text(source, "name"), mappings(source, "items")
    if not source or "subPathExpr" in mount:
        return None
    file = str(PurePosixPath(text(mount, "subPath"), PurePosixPath(path).relative_to(text(mount, "mountPath"))))
    files = [text(item, "path") for item in items] or _keys_of(target, name)
    place = target.at_setting(pod, path)
    # A shell may go on after a failure, unless this is the last thing that it does.
    is_fatal = command is pod.commands[-1]
    if files and all(map(is_known, files)) and not any(f"{each}/".startswith(f"{file}/") for each in [*files, "."]):
        message = f"{path} is in the mount of the ConfigMap {name}, which has no file {file}."
        return Fault(place, message, suggest(file, files), proven=is_fatal and ".." not in file)
    return None


def _not_executable(target: Target, pod: Pod) -> Fault | None:
    path = text(pod.group.container, "command", 0)
    found = pod.volume_at(path) if path.startswith("/") else None
    source = mapping(found[1], "configMap") if found else {}
    modes = [source.get("defaultMode", _DEFAULT_MODE), *(item.get("mode", 0) for item in mappings(source, "items"))]
    if not source or not all(isinstance(mode, int) and not mode & _EXECUTE for mode in modes):
        return None
    message = f"{path} is a ConfigMap's file that is not executable, so the container never starts."
    return Fault(target.at_container(pod.group, "command"), message, "Give the volume `defaultMode: 0755`.")
