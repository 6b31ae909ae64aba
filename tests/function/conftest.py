import pytest
from hypothesis import HealthCheck, settings

from tests.function.runs import crd_directory, write_files
from torchgang.schemas import crds

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    monkeypatch.setattr(crds, "HOST", "file:///nowhere")


@pytest.fixture
def real_crds(monkeypatch):
    monkeypatch.setenv(crds.DIRECTORY, str(crd_directory()))


@pytest.fixture
def src(tmp_path):
    write_files(tmp_path / "src", {"train.py": "print('hello')\n"})
    return tmp_path / "src"
