"""One pod of a gang, as far as the manifests tell what it will do."""

from functools import cached_property
from pathlib import PurePosixPath

from torchgang.checks.unknown import LONGEST, OWN_ADDRESS, RANDOM, UNKNOWN, bounded
from torchgang.kube.catalog import CONFIG_MAP, Catalog
from torchgang.kube.objects import Object, mapping, mappings, namespace_of, text, text_map, texts
from torchgang.kube.resources import gpus_of
from torchgang.workloads.container import expand, label_or_annotation, with_injected
from torchgang.workloads.gang import Gang, ReplicaGroup
from torchgang_runtime import contract

from . import shell
from .launch import Launch
from .launchers import find_launch
from .shell import ShellCommand

INDEX_VARIABLES = ("JOB_COMPLETION_INDEX", "VC_TASK_INDEX", "VK_TASK_INDEX")


class Pod:
    def __init__(self, gang: Gang, group: ReplicaGroup, index: int, catalog: Catalog) -> None:
        self.gang, self.group, self.index, self._catalog = gang, group, index, catalog
        self.identity = group.identity(index)
        self.gpus = gpus_of(group.container)
        # Our launcher runs the rendezvous itself, restarts them together and passes signals on.
        self.supervised = contract.LAUNCHER in texts(group.container, "command")
        self.env, self.env_is_open = self._environment(group.container)

    @cached_property
    def commands(self) -> list[ShellCommand]:
        return self.commands_of(self.group.container)

    @cached_property
    def launch(self) -> Launch | None:
        return find_launch(self.commands, self.env, self.read_file)

    @cached_property
    def words(self) -> list[str]:
        return [word for command in self.commands for word in command.words]

    def commands_of(self, container: Object) -> list[ShellCommand]:
        env, is_open = self._environment(container)
        words = [_expanded(word, env) for word in texts(container, "command") + texts(container, "args")]
        if contract.LAUNCHER in words:
            words, is_open = words[words.index(contract.LAUNCHER) + 1 :], True
        given = {"HOSTNAME": UNKNOWN if self.group.pod.get("hostNetwork") else self.identity.hostname}
        given["RANDOM"] = RANDOM
        # No image sets these, so without Volcano's env plugin they are empty.
        given |= {} if is_open else dict.fromkeys(INDEX_VARIABLES[1:], "")
        return shell.run(words, given | env, is_open, self.read_file)

    def volume_at(self, path: str) -> tuple[Object, Object] | None:
        """The mount that holds the path, and its volume."""
        wanted = PurePosixPath(text(self.group.container, "workingDir"), path).parts
        return next((found for parts, found in self._mounts if wanted[: len(parts)] == parts), None)

    @cached_property
    def _mounts(self) -> list[tuple[tuple[str, ...], tuple[Object, Object]]]:
        """The deepest first."""
        volumes = {text(each, "name"): each for each in mappings(self.group.pod, "volumes")}
        mounts = [
            (PurePosixPath(path).parts, (mount, volumes.get(text(mount, "name"), {})))
            for mount in mappings(self.group.container, "volumeMounts")
            if (path := text(mount, "mountPath"))
        ]
        return sorted(mounts, key=lambda each: -len(each[0]))

    def read_file(self, path: str) -> str | None:
        """A file from a mounted ConfigMap."""
        if len(path) > 4096 or not (found := self.volume_at(path)):
            return None
        mount, volume = found
        below = PurePosixPath(text(self.group.container, "workingDir"), path).relative_to(text(mount, "mountPath"))
        name = str(PurePosixPath(text(mount, "subPath"), below))
        keys = {text(item, "path"): text(item, "key") for item in mappings(volume, "configMap", "items")}
        return (self._config_map(text(volume, "configMap", "name")) or {}).get(keys.get(name, name))

    def _config_map(self, name: str) -> dict[str, str] | None:
        found = self._catalog.find(CONFIG_MAP, name, namespace_of(self.gang.manifest))
        return text_map(found, "data") if found else None

    def _environment(self, container: Object) -> tuple[dict[str, str], bool]:
        env: dict[str, str] = {}
        is_open = self.gang.partial
        for source in mappings(container, "envFrom"):
            data = self._config_map(text(source, "configMapRef", "name"))
            is_open = is_open or data is None
            env |= {text(source, "prefix") + key: value for key, value in (data or {}).items()}
        for variable in mappings(container, "env"):
            source = mapping(variable, "valueFrom")
            env[text(variable, "name")] = self._taken(source) if source else _expanded(text(variable, "value"), env)
        return with_injected(env, self.identity), is_open

    def _taken(self, source: Object) -> str:
        if reference := mapping(source, "configMapKeyRef"):
            return (self._config_map(text(reference, "name")) or {}).get(text(reference, "key"), UNKNOWN)
        path = text(source, "fieldRef", "fieldPath")
        if (value := label_or_annotation(path, self.group.template, self.identity)) is not None:
            # A webhook may add any other.
            return value or ("" if path.endswith("job-completion-index']") else UNKNOWN)
        if path == "status.podIP":
            return OWN_ADDRESS
        if path == "metadata.name":
            return self.identity.hostname + ("" if self.identity.name_is_hostname else f"-{UNKNOWN}")
        return (path == "metadata.namespace" and namespace_of(self.gang.manifest)) or UNKNOWN


def _expanded(written: str, env: dict[str, str]) -> str:
    if "$" not in written:
        return written
    too_long = written.count("$(") * max(map(len, env.values()), default=0) > 100 * LONGEST
    return UNKNOWN if too_long else bounded(expand(written, env))


def serves(pod: Pod) -> bool:
    """Whether it runs until it is stopped: a parameter server, an ssh daemon or an endless sleep."""
    last = pod.commands[-1] if pod.commands else None
    endless = last and (last.words[-2:] in (["sleep", "infinity"], ["-f", "/dev/null"]))
    has_sshd = last and any(word.endswith("sshd") for word in last.words) and any("-D" in word for word in last.words)
    return bool(pod.group.name == "ps" or endless or has_sshd)
