"""One cluster for all of these tests, which run side by side in namespaces of their own.

Only the tests that are marked `gpus` ask for GPUs or count on Volcano's actions. They run one after another.
"""

import contextlib
import os
from pathlib import Path

import pytest

from tests.controllers.runs import RESERVED, WORKLOADS
from tests.lab import addons
from tests.lab.lab import SHARED, Lab, running_lab


def share_a_lab(config):
    if SHARED not in os.environ:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ[SHARED] = str(stack.enter_context(running_lab(nodes=3)).directory)


def pytest_xdist_setupnodes(config):
    share_a_lab(config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpus"):
            item.add_marker(pytest.mark.xdist_group("gpus"))


@pytest.fixture(scope="session")
def lab(request):
    """Two racks of one node each, and a third node that is reserved by a taint."""

    def prepare():
        for node, rack in (("node1", "a"), ("node2", "b")):
            cluster.dress_nodes({"pool": "open", "rack": rack}, nodes=[node])
        cluster.dress_nodes({"pool": "reserved"}, [RESERVED], gpus=0, nodes=["node3"])
        addons.start(cluster, "volcano", "kueue")

    share_a_lab(request.config)
    cluster = Lab(Path(os.environ[SHARED]))
    cluster.once("prepared", prepare)
    return cluster


@pytest.fixture
def space(lab):
    with lab.namespace(workloads=WORKLOADS) as namespace:
        yield namespace
