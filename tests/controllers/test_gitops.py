"""Training that the real Flux and Argo CD sync from git."""

import pytest

from tests.controllers.gitops import ArgoCD, Flux, Overlay
from tests.controllers.queues import kueue_queue
from tests.controllers.runs import APIS, RESERVED, TOLERANT, Run, leftovers
from tests.support import contents_of, wait_until

QUEUED = {"kueue": {}}
RUNS = {
    "job, Kueue": APIS["job"] | QUEUED,
    "jobset, Kueue": APIS["jobset"] | QUEUED,
    "volcanojob": APIS["volcanojob"],
    "trainjob": APIS["trainjob"],
    "trainjob, Kueue": APIS["trainjob"] | QUEUED,
    "shared runtime, Kueue": APIS["shared-runtime"] | QUEUED,
    "stock runtime, Kueue": APIS["stock-runtime"] | QUEUED,
}
LIVES = [
    *((tool, "overlay", None) for tool in (Flux, ArgoCD)),
    *((Flux, "directory", name) for name in list(RUNS)[1:]),
    *((ArgoCD, "plugin", name) for name in ("jobset, Kueue", "trainjob", "stock runtime, Kueue")),
    *((ArgoCD, "directory", name) for name in ("volcanojob", "trainjob, Kueue", "shared runtime, Kueue")),
]


def uids(space, kinds):
    return {each["metadata"]["uid"] for each in space.get(kinds) if "deletionTimestamp" not in each["metadata"]}


def queue_that_edits_the_pods(space, **settings):
    return kueue_queue(space, flavor={"nodeLabels": {"pool": "reserved"}, "tolerations": [RESERVED]}, **settings)


@pytest.mark.parametrize(("tool_type", "source", "name"), LIVES)
def test_syncs_restart_nothing_repeat_nothing_and_keep_the_pvcs(space, tool_type, source, name):
    queue_that_edits_the_pods(space)
    # Only Argo CD can pass over what Kueue adds to the pods' own tolerations.
    own = TOLERANT if tool_type is ArgoCD else {"tolerations": []}
    run = Run(space, **RUNS[name], **own) if name else Overlay(space, **own)
    with tool_type(run, source) as tool:
        generation = run.trains()
        pods, pvcs, first = run.identities(), uids(space, "pvc"), run.objects[-1]["metadata"]["name"]
        tool.sync()
        tool.shows("training")
        assert (run.identities(), run.trains()) == (pods, generation)

        run.change(resources={"requests": {"cpu": "10m", "memory": "65Mi"}})
        tool.sync()
        run.trains(after=generation)
        wait_until(lambda: not [each for each in leftovers(space) if first in each], "the old revision to go", pause=2)
        assert [each["state"] for each in run.user.json("status", run.name)["runs"]] == ["Running"]

        run.ends_exactly()
        tool.shows("finished")
        workload, results = space.get(run.workload)["metadata"]["uid"], contents_of(space.output)
        tool.sync()
        assert (space.get(run.workload)["metadata"]["uid"], run.pods()) == (workload, [])

        tool.remove()
        wait_until(lambda: not leftovers(space), "all to go", pause=2)
        assert (len(pvcs), uids(space, "pvc"), contents_of(space.output)) == (2, pvcs, results)


@pytest.mark.parametrize("name", ["job, Kueue", "jobset, Kueue", "volcanojob", "trainjob, Kueue"])
@pytest.mark.parametrize("tool_type", [Flux, ArgoCD])
def test_health_follows_a_run_that_waits_starts_and_fails(space, tool_type, name):
    queue_that_edits_the_pods(space, quota={"cpu": "0"})
    run = Run(space, idle=True, **RUNS[name])
    with tool_type(run, "directory") as tool:
        if "kueue" in run.spec:
            tool.shows("queued")
            queue_that_edits_the_pods(space)
        wait_until(run.pods, "the pods to be made", pause=1)
        run.reach("Running")
        tool.sync()
        tool.shows("training")

        run.crash()

        run.reach("Failed")
        tool.shows("failed")
