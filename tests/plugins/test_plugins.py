"""The plugin guide's example, and plugins that fail to load or conflict."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from cli_runner import ROOT, TRAIN, get_error_output, get_summary_rows

CONFLICTING_PLUGIN = "from sfgans_core import Adapter\nADAPTER = Adapter(name={!r}, markers={{'model.py': 'MS_TCN2'}})"


@pytest.fixture
def install_plugin(project, monkeypatch):
    def install_package(package, name, source):
        module = package.replace("-", "_")
        project.write(f"../site/{module}.py", source)
        project.write(f"../site/{module}-1.dist-info/METADATA", f"Name: {package}\nVersion: 1\n")
        project.write(f"../site/{module}-1.dist-info/entry_points.txt", f"[sfgans.adapters]\n{name} = {module}:ADAPTER")
        monkeypatch.syspath_prepend(project.root.parent / "site")
        monkeypatch.delitem(sys.modules, module, raising=False)

    return install_package


def test_the_guides_example_adapter_installs_and_runs(project, monkeypatch):
    guide = (ROOT / "docs/plugins.md").read_text()
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", guide, re.DOTALL):
        project.write(f"../{name}", text)
    site, segnet = project.root.parent / "site", project.root.parent / "segnet"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", site, "../sfgans-segnet"], check=True)
    monkeypatch.syspath_prepend(site)
    shutil.copytree(project.data, segnet / "datasets/gtea")
    monkeypatch.chdir(segnet)

    assert {"name": "segnet", "package": "sfgans-segnet"} in json.loads(project.sfgans("adapters --json").stdout)
    trained = project.sfgans(re.findall("^sfgans (run .*)", guide, re.MULTILINE)[0])
    assert get_summary_rows(trained, "Loads") == ["6 of original features, from 6 videos"]
    assert "(2 videos)" in project.run_next_command(project.run_next_command(trained)).stdout
    assert not (segnet / "out").exists()


@pytest.mark.parametrize("source", ["import no_such_module", "raise SystemExit(1)", "ADAPTER = 3", "def ("])
def test_a_plugin_that_fails_to_load_is_reported_and_skipped(project, install_plugin, source):
    install_plugin("broken-plugin", "broken", source)
    result = project.sfgans("adapters")
    assert "mstcn2" in result.stdout and "broken (from broken-plugin)" in result.stderr
    assert "broken (from broken-plugin)" in project.run().stderr
    assert "broken-plugin" in project.run_expecting_error("--adapter broken")


def test_a_plugin_with_an_invalid_marker_is_reported_and_skipped(project, install_plugin):
    source = "from sfgans_core import Adapter\nADAPTER = Adapter(name='invalid', markers={'main.py': '('})"
    install_plugin("invalid-plugin", "invalid", source)
    assert "invalid (from invalid-plugin)" in project.run().stderr


def test_two_adapters_that_match_one_codebase_are_reported(project, install_plugin):
    install_plugin("other-plugin", "other", CONFLICTING_PLUGIN.format("other"))
    assert "mstcn2 (from sfgans), other (from other-plugin)" in project.run_expecting_error()
    assert get_summary_rows(project.run("--adapter other"), "Codebase") == ["other (main.py)"]


def test_two_adapters_with_one_name_are_distinguished_by_package(project, install_plugin):
    install_plugin("third-plugin", "mstcn2", CONFLICTING_PLUGIN.format("mstcn2"))
    assert "sfgans:mstcn2 or third-plugin:mstcn2" in project.run_expecting_error("--adapter mstcn2")
    project.run_next_command(project.run_next_command(project.run("--adapter sfgans:mstcn2")))


def test_a_required_repair_without_a_match_is_reported(project, install_plugin):
    source = CONFLICTING_PLUGIN.format("strict").replace(
        "})", "}, repairs=[Repair('it leaks', 'main.py', 'use_test', '', True)])"
    )
    install_plugin("strict-plugin", "strict", "from sfgans_core import Repair\n" + source)
    assert "did not find `use_test`" in get_error_output(project.run("--adapter strict", TRAIN, status=1))
