"""The built wheel, and its declared dependencies."""

import ast
import email
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from cli_runner import ROOT
from importlib_metadata import packages_distributions

SOURCES = {"cli.py": "sfgans/", "adapters": "sfgans/", "sfgans_core": ""}
"""Maps each source to its installation directory."""
OWN_MODULES = {"sfgans", "sfgans_core", "sfgans_client", "sfgans_hook"}
INSTALLED_WITH_TORCH = {"triton"}
"""torch's CUDA builds install the matching release."""


@pytest.fixture(scope="module")
def built_wheel(tmp_path_factory):
    """The wheel, and the copy of the source that it was built from."""
    directory = tmp_path_factory.mktemp("wheel")
    for name in (*SOURCES, "pyproject.toml", "README.md", "LICENSE"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", "*.pyc", ".*"))
        else:
            shutil.copy(ROOT / name, directory)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=directory, check=True, capture_output=True)
    with zipfile.ZipFile(next(directory.glob("dist/*.whl"))) as wheel:
        yield wheel, directory


def test_the_wheel_contains_every_module_and_template_and_no_more(built_wheel):
    wheel, directory = built_wheel
    files = {
        prefix + path.relative_to(directory).as_posix()
        for name, prefix in SOURCES.items()
        for path in [directory / name, *directory.glob(f"{name}/**/*")]
        if path.is_file()
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == files


def test_the_declared_dependencies_equal_the_imported_ones(built_wheel):
    wheel, _ = built_wheel
    imported = set()
    for name in (name for name in wheel.namelist() if name.endswith(".py")):
        for node in ast.walk(ast.parse(wheel.read(name))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    providers = packages_distributions()
    used = {
        providers[name][0].lower().replace("_", "-")
        for name in imported - sys.stdlib_module_names - OWN_MODULES - INSTALLED_WITH_TORCH
    }
    metadata = email.message_from_bytes(wheel.read(next(n for n in wheel.namelist() if n.endswith("/METADATA"))))
    assert {re.match(r"[\w-]+", line)[0] for line in metadata.get_all("Requires-Dist") if "extra" not in line} == used
