import shutil
import signal

import pytest
import torch
from cli_runner import ROOT, Project, create_environment
from hypothesis import settings

import sfgans_core
from sfgans_core.data.synthetic import write_synthetic

torch.set_num_threads(1)  # The tests are small, and run in parallel.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT, and children inherit that.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full-data", action="store_true", help="run the real checkouts on all of GTEA, not an excerpt")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("gpu"):
        capability = marker.kwargs.get("capability", (0, 0))
        if not torch.cuda.is_available() or torch.cuda.get_device_capability() < capability:
            pytest.skip(f"needs a CUDA GPU with compute capability {capability} or higher")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SFGANS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def real_data():
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"the real data sets are not in {directory}")
    return directory


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """A small data set with three splits. Tests copy it before they change it."""
    return write_synthetic(tmp_path_factory.mktemp("toy") / "gtea", videos=8, frames=60, dim=6, classes=3, splits=3)


@pytest.fixture(scope="session")
def toy_generator(toy_data):
    """The path of a generator for split 1."""
    path = toy_data.parent / "split1.safetensors"
    sfgans_core.fit(toy_data, split=1, steps=5, device="cpu", out=path)
    return path


@pytest.fixture
def project(tmp_path, toy_data, toy_generator, monkeypatch, capfd):
    """A toy codebase with its data, as the working directory."""
    root = shutil.copytree(
        ROOT / "tests/fixtures/toy", tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__")
    )
    shutil.copytree(toy_data, root / "data" / "gtea")
    shutil.copy(toy_generator, tmp_path / "g.safetensors")
    monkeypatch.chdir(root)
    monkeypatch.setenv("PATH", create_environment()["PATH"])
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return Project(root, capfd)
