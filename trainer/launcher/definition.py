"""experiment.json: what an experiment trains now, and each change of that."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchgang_runtime import contract, lease, volume
from torchgang_runtime.log import Log

from .experiment import DESCRIPTION, own_code_digest


class Definition:
    def __init__(
        self, experiment: Path, environment: Mapping[str, str], params: dict[str, Any], command: list[str]
    ) -> None:
        self._experiment, self._file = experiment, experiment / DESCRIPTION
        self._may_reopen = environment.get(contract.REOPEN) == "true"
        self._own = {
            "params": params,
            "command": command,
            "image": environment.get(contract.IMAGES) or environment.get(contract.IMAGE),
            "code": environment.get(contract.CODE_DIGEST) or own_code_digest(environment),
            "requirements": json.loads(environment.get(contract.REQUIREMENTS, "[]")),
            "env": json.loads(environment.get(contract.ENV_DIGESTS, "{}")),
        }
        source, trial = environment.get(contract.INIT_FROM), environment.get(contract.TRIAL)
        self._origin = {"initFrom": source} if source else {}
        self._trial = {"trial": json.loads(trial)} if trial else {}
        self._noted: tuple[int, int | None] | None = None

    def create(self) -> None:
        volume.create(self._file, _as_json(self._own | self._origin | self._trial | {"history": []}), has_rivals=False)

    def is_finished(self, log: Log) -> bool:
        """At a pod's start. With `reopen`, a finished experiment whose definition has changed is so no longer."""
        # In this order: the change is recorded only after the marker has gone.
        reopens = self.reopens()
        if not lease.is_finished(self._experiment):
            return False
        if reopens:
            (self._experiment / lease.GENERATIONS_DIR / lease.FINISHED).unlink(missing_ok=True)
            log.say("this experiment had finished, and is opened again")
        elif changed := _changes(self._read(), self._own):
            # That must not pass for having trained on them. The image changes with an upgrade too.
            log.status = log.status._replace(untrained=tuple(name for name in changed if name != "image")[:8])
            log.say(
                f"warning: this experiment has finished with another value of {', '.join(changed)}, and nothing is "
                f"trained now. To train it on, add --continue --set experiment={self._experiment.name} to the command, "
                "or set that experiment and `reopen: true` in the Run."
            )
        elif self._may_reopen:
            log.say("nothing has changed since this experiment finished. To train it on, change its params or code.")
        return not reopens

    def reopens(self) -> bool:
        if not self._may_reopen:
            return False
        stored = self._read()
        # Release 0.1 did not record the code.
        return bool(_changes(stored, self._own)) or "code" not in stored

    def note(self, generation: int, step: int | None, revision: str, log: Log) -> None:
        """Once a generation has begun, and again if it turns out to begin at another step."""
        if self._noted == (generation, step):
            return
        stored = self._read()
        history, changed = list(stored.get("history", ())), _changes(stored, self._own)
        if changed:
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            history.append(
                {"step": step, "generation": generation, "time": now, "revision": revision, "changed": changed}
            )
            log.say(f"this experiment goes on with another value of {', '.join(changed)}, as {DESCRIPTION} records")
        elif history and history[-1].get("generation") == generation:
            history[-1] = history[-1] | {"step": step}
        # Once it has a checkpoint of its own, another initFrom has no effect.
        known = self._origin | stored if step else stored | self._origin
        described = known | self._own | self._trial | {"history": history}
        if described != stored:
            volume.replace_file(self._file, _as_json(described))
        self._noted = generation, step

    def _read(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            stored = dict(json.loads(self._file.read_bytes()))
            history = [dict(each) for each in stored.get("history", ())]
            return stored | {"params": dict(stored.get("params", {})), "history": history}
        return {}


def _changes(stored: dict[str, Any], own: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def flat(about: dict[str, Any]) -> dict[str, Any]:
        known = {name: about[name] for name in own.keys() & stored.keys()}
        nested = {key: known.pop(key) for key in ("params", "env") if isinstance(known.get(key), dict)}
        return known | {f"{key}.{name}": value for key, values in nested.items() for name, value in values.items()}

    before, now = flat(stored), flat(own)
    names = sorted(name for name in {*before, *now} if before.get(name) != now.get(name))
    return {name: {"from": before.get(name), "to": now.get(name)} for name in names}


def _as_json(about: dict[str, Any]) -> bytes:
    return json.dumps(about, indent=2).encode() + b"\n"
