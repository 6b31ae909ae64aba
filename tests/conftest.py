import os

import pytest

from tests.support import write_fashion_mnist

# Or PyTorch's idle threads would spin on the cores that the other tests need.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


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
