"""A pod's volumes, as directories on this machine."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgang.errors import InputError
from torchgang_runtime import contract

from .scratch import in_memory

# Programs reach these without being told, so they cannot be moved: they are this machine's own.
NOT_MAPPED = ("/tmp", "/dev/shm", "/etc/passwd")


@dataclass(frozen=True, kw_only=True)
class LocalStorage:
    """The cluster's side of things: its ConfigMaps and Secrets, and the directories that stand for its PVCs."""

    objects: Sequence[Mapping[str, Any]]
    data_dir: Path
    output_dir: Path
    volume_dirs: Mapping[str, Path]

    def contents(self, kind: str, name: str) -> dict[str, bytes] | None:
        for each in self.objects:
            if (each.get("kind"), each["metadata"].get("name")) == (kind, name):
                plain, encoded = ("data", "binaryData") if kind == "ConfigMap" else ("stringData", "data")
                decoded = {key: base64.b64decode(value) for key, value in (each.get(encoded) or {}).items()}
                return decoded | {key: value.encode() for key, value in (each.get(plain) or {}).items()}
        return None


def mount_volumes(
    pod: Mapping[str, Any], env: Mapping[str, str], storage: LocalStorage, scratch: Path
) -> dict[str, Path]:
    """Return the directory that stands for each mount path of the pod's first container."""
    volumes = {volume["name"]: volume for volume in pod.get("volumes", ())}
    own = {env.get(contract.DATA_DIR): storage.data_dir, env.get(contract.OUTPUT_ROOT): storage.output_dir}
    directories = {}
    for mount in pod["containers"][0].get("volumeMounts", ()):
        path = mount["mountPath"].rstrip("/")
        if path in own and mount["name"] not in storage.volume_dirs:
            directories[path] = own[path]
        elif path not in NOT_MAPPED:
            # In the pod's own layout, since one mounted directory may expect another beside it.
            private = scratch / "root" / path.lstrip("/")
            directories[path] = _mount(volumes[mount["name"]], storage, private) / mount.get("subPath", "")
    return directories


def _mount(volume: Mapping[str, Any], storage: LocalStorage, private: Path) -> Path:
    name = volume["name"]
    if name in storage.volume_dirs:
        return storage.volume_dirs[name]
    if "persistentVolumeClaim" in volume:
        # TORCHGANG_DATA_DIR may point below this PVC, or elsewhere.
        if name == "data":
            return storage.data_dir
        pvc = storage.output_dir / ".claims" / volume["persistentVolumeClaim"]["claimName"]
        pvc.mkdir(parents=True, exist_ok=True)
        return Path(pvc)
    if not volume.keys() & {"emptyDir", "ephemeral", "configMap", "secret", "projected"}:
        raise InputError(
            f"the volume {name} exists only in a cluster. Give it a directory with --volume {name}=DIRECTORY."
        )
    if (volume.get("emptyDir") or {}).get("medium") == "Memory":
        private = in_memory(private)
    private.mkdir(parents=True, exist_ok=True)
    for source in volume.get("projected", {}).get("sources", [volume]):
        for key, kind in (("configMap", "ConfigMap"), ("secret", "Secret")):
            if key in source:
                mode = volume.get("projected", source[key]).get("defaultMode", 0o644)
                _write_files(name, kind, source[key], storage, private, mode)
    return private


def _write_files(
    volume: str, kind: str, source: Mapping[str, Any], storage: LocalStorage, directory: Path, mode: int
) -> None:
    name = source.get("secretName") or source["name"]
    contents = storage.contents(kind, name)
    if contents is None:
        if source.get("optional"):
            return
        raise InputError(
            f"the {kind} {name} is not in the manifests. Give it a directory with --volume {volume}=DIRECTORY."
        )
    for item in source.get("items") or [{"key": key, "path": key} for key in contents]:
        file = directory / item["path"]
        if item["key"] not in contents or not file.resolve().is_relative_to(directory.resolve()):
            raise InputError(f"the volume {volume} cannot put {item['key']} of the {kind} {name} at {item['path']}.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(contents[item["key"]])
        file.chmod(item.get("mode", mode))
