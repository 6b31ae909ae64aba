"""The compilers' caches in a pod. A new pod gets the others', or all ranks would wait while it compiles."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from torchgang_runtime import checkpoints, contract
from torchgang_runtime.checkpoints import Content, StoredFile
from torchgang_runtime.snapshots import Share, Snapshot

SETTLED_SECONDS = 5.0  # a younger file may be half written


class Caches:
    def __init__(self, env: Mapping[str, str]) -> None:
        home, user = env.get("HOME", "/"), env.get("LOGNAME") or env.get("USER")
        defaults = {
            "TORCHINDUCTOR_CACHE_DIR": f"{tempfile.gettempdir()}/torchinductor_{user}",
            "TRITON_CACHE_DIR": f"{env.get('TRITON_HOME', home)}/.triton/cache",
            "CUDA_CACHE_PATH": f"{home}/.nv/ComputeCache",
        }
        places = {name: Path(env.get(name) or default) for name, default in defaults.items()}
        shared = [env[name] for name in (contract.OUTPUT_ROOT, contract.DATA_DIR) if name in env]
        self._roots = {name: path for name, path in places.items() if not any(map(path.is_relative_to, shared))}
        self.count = 0

    def recount(self) -> None:
        self.count = max(self.count, len(self._files()))

    def offer(self) -> Share:
        files = (StoredFile(name, *checkpoints.checksum(path)) for name, path in self._files().items())
        return Share(Snapshot(), self.count, tuple(files))

    def place(self, file: StoredFile) -> Path:
        root, _, rest = file.name.partition("/")
        return self._roots[root] / rest

    @contextlib.contextmanager
    def receiving(self, share: Share) -> Iterator[list[StoredFile]]:
        yield [file for file in share.files if not self.place(file).exists()]
        if all(self.place(file).exists() for file in share.files):
            self.count = max(self.count, share.number)

    def write(self, _: Share, file: StoredFile, content: Content) -> None:
        (path := self.place(file)).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as draft:
            content(draft.write)
            draft.flush()
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)

    def _files(self) -> dict[str, Path]:
        found, settled = {}, time.time() - SETTLED_SECONDS
        for name, root in self._roots.items():
            for path in (Path(directory, each) for directory, _, names in os.walk(root) for each in names):
                with contextlib.suppress(OSError):
                    if path.suffix != ".lock" and not path.name.startswith(".") and path.stat().st_mtime < settled:
                        found[f"{name}/{path.relative_to(root)}"] = path
        return found
