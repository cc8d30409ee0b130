"""Loads adapters from entry points, and detects the adapter of a script. A plugin's error affects no other plugin."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import importlib_metadata

from ..errors import SfgansError, log
from ..utils.formatting import format_truncated_list
from .adapter import Adapter
from .call import Call
from .python_command import PythonCommand
from .script import Script

GROUP = "sfgans.adapters"


@dataclass(frozen=True)
class Plugin:
    """An entry point, with either its `adapter` or the `error` of loading it."""

    name: str
    package: str
    adapter: Adapter | None = None
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.name} (from {self.package})"


def load_installed_plugins() -> list[Plugin]:
    plugins = map(_load_plugin, importlib_metadata.entry_points(group=GROUP))
    return sorted(plugins, key=lambda plugin: (plugin.name, plugin.package))


def load_working_plugins() -> list[Plugin]:
    """Return the plugins that have an adapter, and log a warning for each other one."""
    plugins = load_installed_plugins()
    for plugin in plugins:
        if plugin.error:
            log.warning("The adapter %s is skipped: %s", plugin, plugin.error)
    return [plugin for plugin in plugins if plugin.adapter]


def find_plugin(name: str) -> Plugin:
    """Return the plugin `name`. The form `package:name` distinguishes two packages that use one name."""
    plugins = load_installed_plugins()
    matches = [plugin for plugin in plugins if name in (plugin.name, f"{plugin.package}:{plugin.name}")]
    working = [plugin for plugin in matches if plugin.adapter]
    if not matches:
        installed = format_truncated_list((plugin.name for plugin in plugins), 30)
        raise SfgansError(f"There is no adapter {name!r}. Installed: {installed}.")
    if not working:
        raise SfgansError(f"The adapter {matches[0]} cannot be used: {matches[0].error}")
    if len(working) > 1:
        raise create_conflict_error(working, f"the name {name!r}")
    return working[0]


def find_adapter(name: str) -> Adapter:
    adapter = find_plugin(name).adapter
    assert adapter is not None
    return adapter


def create_conflict_error(plugins: list[Plugin], subject: str) -> SfgansError:
    has_duplicate_name = len({plugin.name for plugin in plugins}) < len(plugins)
    choices = " or ".join(f"{p.package}:{p.name}" if has_duplicate_name else p.name for p in plugins)
    return SfgansError(f"The adapters {format_truncated_list(plugins)} all match {subject}. Pass --adapter {choices}.")


def _load_plugin(entry: importlib_metadata.EntryPoint) -> Plugin:
    package = entry.dist.name if entry.dist else "an unknown package"
    try:
        adapter = entry.load()
    except (Exception, SystemExit) as error:
        return Plugin(entry.name, package, error=f"{entry.value} fails to import: {error!r}.")
    if not isinstance(adapter, Adapter):
        return Plugin(entry.name, package, error=f"{entry.value} is not an instance of sfgans_core.Adapter.")
    return Plugin(adapter.name, package, adapter)


def detect_call(python: PythonCommand, plugins: Sequence[Plugin], trusted: bool) -> Call | None:
    """Return the call that `python` makes, or None. `trusted` skips the markers of an adapter that the user named."""
    calls = [(plugin, call) for plugin in plugins if (call := _match_call(python, plugin.adapter, trusted))]
    if len(calls) > 1:
        raise create_conflict_error([plugin for plugin, _ in calls], str(calls[0][1].code))
    return calls[0][1] if calls else None


def _match_call(python: PythonCommand, adapter: Adapter | None, trusted: bool) -> Call | None:
    script = python.script
    if adapter is None or script is None or not script.is_file():
        return None
    for file in map(PurePath, adapter.scripts):
        if script.parts[-len(file.parts) :] == file.parts:
            code = script.parents[len(file.parts) - 1]
            return Call(adapter, python, code, file) if trusted or adapter.matches_codebase(code) else None
    # A user's variant of the first script, such as main_v2.py, takes the same options.
    if script.suffix == ".py" and adapter.options and (trusted or adapter.matches_codebase(script.parent)):
        text = Script.from_file(script).text
        if "add_argument" in text and all(f"--{name}" in text for name in adapter.options):
            return Call(adapter, python, script.parent, PurePath(script.name))
    return None
