"""The contract of every installed adapter. The tests are parametrized over the registry."""

import ast
import importlib.util
import shutil
import string
from pathlib import Path

import importlib_metadata
import numpy as np
import pytest
from cli_runner import ROOT, get_summary_rows, snapshot_directory

import sfgans_core
from sfgans_core.plugins.registry import GROUP, load_installed_plugins

ENTRIES = list(importlib_metadata.entry_points(group=GROUP))
ADAPTERS = [plugin.adapter for plugin in load_installed_plugins() if plugin.adapter]
CHECKOUTS = sorted(path for path in (ROOT / "vendor").glob("*") if path.is_dir())
STUB_SCRIPT = """
import argparse, pathlib
import numpy as np
seed = 0
features_dim = sample_rate = 1
parser = argparse.ArgumentParser()
{flags}
options = vars(parser.parse_args())
directory = pathlib.Path({predictions!r}.format(**options))
directory.mkdir(parents=True, exist_ok=True)
files = pathlib.Path({data!r}.format(**options)).glob("features/*")
np.savez("received", seed=seed, **{{file.stem: np.load(file) for file in files}})
"""


def get_name(adapter):
    return adapter.name


def requires_checkout(adapter):
    """Such an adapter cannot run on `STUB_SCRIPT`. test_checkouts.py runs it on its checkout."""
    return adapter.read_config or any(repair.required for repair in adapter.repairs)


def get_template_fields(template):
    return {field for _, field, _, _ in string.Formatter().parse(template) if field}


def find_core_imports(module_name, visited):
    """Yield each `from sfgans_core...` import of `module_name`, and of the modules that it imports relatively."""
    visited.add(module_name)
    module = importlib.import_module(module_name)
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.ImportFrom):
            imported = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            if imported.startswith("sfgans_core"):
                yield node
            elif node.level and imported not in visited:
                yield from find_core_imports(imported, visited)


@pytest.mark.parametrize("entry", ENTRIES, ids=get_name)
def test_an_entry_point_has_its_adapters_name_and_imports_only_the_public_api(entry):
    assert entry.load().name == entry.name
    for node in find_core_imports(entry.module, set()):
        assert node.module == "sfgans_core" and {alias.name for alias in node.names} <= set(sfgans_core.__all__)


@pytest.mark.parametrize("adapter", ADAPTERS, ids=get_name)
def test_an_adapter_does_not_match_a_directory_of_empty_files(adapter, tmp_path):
    for name in (*adapter.markers, *adapter.scripts):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert not adapter.matches_codebase(tmp_path)


@pytest.mark.parametrize("adapter", ADAPTERS, ids=get_name)
def test_outputs_contain_the_predictions_and_not_the_data(adapter):
    assert any(Path(adapter.predictions).is_relative_to(output) for output in adapter.outputs)
    assert not any(Path(adapter.data).is_relative_to(output) for output in adapter.outputs)


@pytest.mark.parametrize("adapter", ADAPTERS, ids=get_name)
def test_only_one_adapter_matches_a_checkout_and_all_its_repairs_apply(adapter):
    checkouts = [checkout for checkout in CHECKOUTS if adapter.matches_codebase(checkout)]
    if not checkouts:
        pytest.skip(f"vendor/ has no checkout for {adapter.name}")
    applied = set()
    for checkout in checkouts:
        assert [other for other in ADAPTERS if other.matches_codebase(checkout)] == [adapter]
        for file in checkout.rglob("*.py"):
            script, repairs = adapter.read_repaired_script(checkout, file.relative_to(checkout))
            applied.update(repairs)
            if repairs:
                script.parse_ast()
    assert applied == set(adapter.repairs)


@pytest.mark.parametrize("adapter", [a for a in ADAPTERS if not requires_checkout(a)], ids=get_name)
def test_a_stub_script_is_served_seeded_and_isolated(adapter, project):
    options = dict.fromkeys(get_template_fields(adapter.predictions), "1") | dict(adapter.options)
    options |= dict.fromkeys(get_template_fields(adapter.data), "mine")
    flags = "\n".join(f"parser.add_argument('--{name}', default={value!r})" for name, value in options.items())
    script = next(iter(adapter.scripts))
    project.write(script, STUB_SCRIPT.format(flags=flags, predictions=adapter.predictions, data=adapter.data))
    shutil.copytree(project.data, adapter.data.format(**options))
    before = snapshot_directory(project.root)

    result = project.run(f"--adapter {adapter.name} --seed 5", f"python {script}")
    received = dict(np.load(project.folder(result) / "received.npz"))
    assert received.pop("seed") == 5
    project.assert_encoded(received)
    assert get_summary_rows(project.run_next_command(result), "Outputs") == get_summary_rows(result, "Outputs")
    assert snapshot_directory(project.root) == before
