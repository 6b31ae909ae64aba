"""A sweep in the real Kueue's queue, by `submit` and by GitOps."""

import pytest

from tests.controllers.gitops import ArgoCD, Flux
from tests.controllers.queues import kueue_queue
from tests.controllers.runs import APIS, Run, leftovers
from tests.support import wait_until

ONE_TRIAL = {"cpu": "10m"}


def sweep_of(space, api):
    kueue_queue(space, quota=ONE_TRIAL)
    return Run(space, idle=True, nodes=1, kueue={}, sweep={"params.lr": [1, 2]}, **APIS[api])


def reach(run, *states):
    def look():
        return sorted(each["state"] for each in run.user.json("status")["runs"]) == sorted(states)

    wait_until(look, f"the trials to be {states}", pause=2)


def test_the_trials_take_turns_and_are_stopped_and_resumed_together(space):
    run = sweep_of(space, "trainjob").submit()
    reach(run, "Running", "Queued")
    run.user("stop", run.name)
    reach(run, "Stopped", "Stopped")
    assert len(list(space.output.glob("demo/*/experiment.json"))) == 1
    run.release()
    run.submit("--follow")
    reach(run, "Succeeded", "Succeeded")
    run.user("delete", run.name)
    wait_until(lambda: not leftovers(space), "all to go", pause=2)


@pytest.mark.parametrize(("tool_type", "source", "api"), [(Flux, "directory", "job"), (ArgoCD, "plugin", "jobset")])
def test_a_value_that_is_committed_starts_only_its_trial(space, tool_type, source, api):
    run = sweep_of(space, api)
    with tool_type(run, source) as tool:
        reach(run, "Running", "Queued")
        pods = run.identities()
        run.change(sweep={"params.lr": [1, 2, 3]})
        tool.sync()
        reach(run, "Running", "Queued", "Queued")
        assert run.identities() == pods
        run.release()
        reach(run, *["Succeeded"] * 3)
