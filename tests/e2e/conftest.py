import pytest

from tests.lab.lab import running_lab
from tests.support import write_fashion_mnist

# Mostly waiting for back-offs and time-outs. They go first, while CI's other tests want the cores.
IDLE = ("test_preemption.py", "test_why.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in IDLE)
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("cluster")


@pytest.fixture(scope="session")
def lab():
    with running_lab() as cluster:
        yield cluster


@pytest.fixture
def space(lab):
    """A namespace that enforces `restricted`, with a small Fashion-MNIST on its data PVC and one GPU a node."""
    lab.dress_nodes()
    with lab.namespace() as namespace:
        write_fashion_mnist(namespace.data)
        yield namespace
