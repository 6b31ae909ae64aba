"""Every mix of API, scheduler and kind of run, and what becomes of it. The manual's table and the tests both use it."""

import itertools
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchgang.errors import FindingsError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.render.apis import APIS as WRITERS
from torchgang.render.pipeline import render_run
from torchgang.run.document import Document

Fields = dict[str, Any]

APIS: dict[str, Fields] = {f"`{name}`": {"api": name} for name in WRITERS} | {
    "`trainjob`, shared runtime": {"api": "trainjob", "trainJob": {"runtime": "shared", "createRuntime": True}}
}
SCHEDULERS: dict[str, Fields] = {
    "None": {},
    "Volcano": {"volcano": {"queue": "research"}, "priorityClassName": "high"},
    "Kueue": {"kueue": {"queue": "research"}},
    "MultiKueue": {"kueue": {"multiKueue": True}},
    "Native, 1.35": {"nativeGang": {"kubernetesVersion": "1.35"}},
    "Native, 1.36": {"nativeGang": {"kubernetesVersion": "1.36"}},
    "Native, 1.37": {"nativeGang": {"kubernetesVersion": "1.37"}},
}
_GROUPS = [
    {"name": "large", "nodes": 2, "gpu": {"count": 4}},
    {"name": "spare", "nodes": 0},
    {"name": "small", "nodes": 1, "gpu": {"count": 2}},
]
_OWN_CODE = {"image": "registry.example.com/mine:1", "code": {"entrypoint": "main.py"}}
KINDS: dict[str, Fields] = {
    "PyTorch": {"nodes": 3, "gpu": {"count": 4}},
    "PyTorch elastic": {"nodes": 2, "minNodes": 1, "spares": 1, "gpu": {"count": 4}},
    "PyTorch groups": {"groups": _GROUPS},
    "TensorFlow": {"framework": "tensorflow", "nodes": 3, "gpu": {"count": 4}, **_OWN_CODE},
    "MPI": {"framework": "mpi", "groups": _GROUPS, **_OWN_CODE},
}


@dataclass(frozen=True)
class Combination:
    api: str
    scheduler: str
    kind: str

    @property
    def spec(self) -> Fields:
        return deepcopy({"platform": "onprem"} | APIS[self.api] | SCHEDULERS[self.scheduler] | KINDS[self.kind])

    def render(self, **more: Any) -> list[Manifest] | str:
        """The objects, or the reason for the refusal."""
        spec = self.spec | more
        run = {"apiVersion": manifests.API_VERSION, "kind": "Run", "metadata": {"name": "demo"}, "spec": spec}
        objects: list[Manifest] = []
        try:
            render_run(Document("", run), objects, Path())
        except FindingsError as error:
            return next(finding.message for finding in error.findings if finding.severity == "error")
        return [manifest for manifest in objects if not manifests.is_local(manifest)]


def combinations() -> Iterator[Combination]:
    return itertools.starmap(Combination, itertools.product(APIS, SCHEDULERS, KINDS))


def combinations_page() -> str:
    reasons: list[str] = []

    def cell(combination: Combination) -> str:
        result = combination.render()
        if not isinstance(result, str):
            return "yes"
        reasons.extend([result] * (result not in reasons))
        return f"no ({reasons.index(result) + 1})"

    rows = [
        [api, scheduler, *(cell(Combination(api, scheduler, kind)) for kind in KINDS)]
        for api, scheduler in itertools.product(APIS, SCHEDULERS)
    ]
    header = ["API", "Scheduler", *KINDS]
    sections = [
        "# Which combinations work",
        "Written by `make generate`, which renders each one. [workload-apis.md](workload-apis.md) explains them.",
        "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]),
        "\n".join(f"{number}. {reason}" for number, reason in enumerate(reasons, 1)),
        "## Where a combination promises less",
        "\n".join(f"- **`{name}`**: {limit}" for name, api in WRITERS.items() for limit in api.limits)
        + "\n- **Elastic runs under Kueue**: they need quota for all their pods, and by default are queued again "
        "after 30 minutes with a pod missing."
        + "\n- **TensorFlow and MPI**: the launcher restarts the script after an eviction, but `torchgang_loop` is for "
        "torchrun. What is lost depends on the script's own checkpoints.",
    ]
    return "\n\n".join(sections) + "\n"
