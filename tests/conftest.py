import gc
import os
import shutil
import tempfile

import pytest

from tests import forks
from tests.support import write_fashion_mnist

# Or PyTorch's idle threads would spin on the cores that the other tests need.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        # The servers end once it is gone.
        home = os.environ[forks.HOME] = tempfile.mkdtemp(prefix="forks-")
        config.add_cleanup(lambda: shutil.rmtree(home))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """It makes a million objects that stay, and every search for garbage would go through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a slow fixture stay with one worker."""
    for item in items:
        if {"ends", "results", "runs", "rendered_combinations", "argo_install"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.fixture(autouse=True, scope="session")
def _no_real_kubeconfig():
    os.environ["KUBECONFIG"] = os.devnull


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    return write_fashion_mnist(tmp_path_factory.mktemp("data"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has all that the tests need, so a skip there is a check that did not run."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
