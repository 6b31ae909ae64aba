"""What the launcher, the manifests, the Run and the volume agree on."""

import re
import threading
import time

import pytest

from tests.support import ROOT
from torchgang import package
from torchgang.render.steps.environment import SETTINGS
from torchgang.workloads import read_gangs
from torchgang_runtime import contract, volume

VARIABLES = {value for value in vars(contract).values() if isinstance(value, str) and value.startswith("TORCHGANG_")}


def test_the_job_gives_each_exit_status_its_meaning():
    (job,) = read_gangs([package.read("base/job.yaml")], uid="")
    statuses = (contract.EXIT_STOPPED, contract.EXIT_NODE_FAULT, contract.EXIT_GAVE_UP, contract.EXIT_WRONG_SETTINGS)
    assert [job.failure_policy(status, False) for status in statuses] == ["ignore", "count", "fail", "fail"]


def test_the_pods_variables_are_spelt_out_only_in_the_contract_and_the_manifests_use_those():
    assert set(re.findall(r"TORCHGANG_\w+", (ROOT / "base/job.yaml").read_text())) <= VARIABLES
    sources = [path for top in ("kfn", "trainer") for path in (ROOT / top).rglob("*.py") if path.name != "contract.py"]
    quoted = re.compile(r"[\"'](TORCHGANG_\w+)[\"']")
    spelt = {(path.name, name) for path in sources for name in quoted.findall(path.read_text())}
    assert [each for each in spelt if each[1] in VARIABLES] == []


@pytest.mark.parametrize(("variable", "field"), SETTINGS.items())
def test_the_manual_gives_each_settings_real_default(variable, field):
    default = contract.DEFAULTS[variable]
    assert re.search(rf"(?m)^\| `{variable}` \| `?{default}`? \|", (ROOT / "docs/preemption.md").read_text())
    (row,) = re.findall(rf"(?m)^\| `spec.{field}` .*", (ROOT / "docs/run-reference.md").read_text())
    assert re.search(rf"\b{default}\b", row)


def test_of_many_that_find_a_dead_holders_empty_lock_one_does_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(volume, "LOCK_STALE_SECONDS", 2.0)
    (tmp_path / "lock").touch()
    holders, done = [], threading.Event()

    def work():
        holders.append(threading.current_thread())
        time.sleep(1)
        done.set()

    arguments = (tmp_path / "lock", done.is_set, work, lambda: None)
    waiters = [threading.Thread(target=volume.once, args=arguments) for _ in range(8)]
    for waiter in waiters:
        waiter.start()
    for waiter in waiters:
        waiter.join()
    assert len(holders) == 1
    assert list(tmp_path.iterdir()) == []
