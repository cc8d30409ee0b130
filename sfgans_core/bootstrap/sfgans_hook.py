"""Reports each Python process to `sfgans run`, and applies the reply."""

import importlib.util
import json
import os
import sys

import sfgans_client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any, BinaryIO

BOOTSTRAP_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
# Read once, since a script may clear its environment.
ADDRESS = os.environ["SFGANS_SOCKET"]
JOB = os.environ.get("SFGANS_JOB")


def send_request(request: "dict[str, Any]") -> "tuple[dict[str, Any], BinaryIO | None]":
    """Exit the process on any error, because a script could catch an exception and continue training."""
    try:
        reply, served = sfgans_client.exchange_message(ADDRESS, dict(request, job=JOB, pid=os.getpid()))
    except OSError as error:
        print("sfgans: `sfgans run` has ended, or is on another machine:", error, file=sys.stderr)
        reply, served = {"error": True}, None
    if "error" in reply:  # `sfgans run` has printed it
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
    return reply, served


class AfterImport:
    """Calls `callback` once module `name` is imported. Importing it here would precede the script's own set-up."""

    def __init__(self, name: str, callback: "Callable[[Any], object]") -> None:
        self.name, self.callback, self.is_searching = name, callback, False
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != self.name or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: "Any") -> None:
            execute(module)
            self.callback(module)

        spec.loader.exec_module = execute_then_call
        return spec  # type: ignore[no-any-return]


def get_command_line() -> "list[str]":
    """Return the interpreter's command line. `sys.argv` is not set yet, and lacks the module of `-m`."""
    if hasattr(sys, "orig_argv"):
        return sys.orig_argv
    import ctypes

    count, values = ctypes.c_int(), ctypes.POINTER(ctypes.c_wchar_p)()
    ctypes.pythonapi.Py_GetArgcArgv(ctypes.byref(count), ctypes.byref(values))
    return [str(values[index]) for index in range(count.value)]


def find_module_file(name: str) -> "str | None":
    """Return the file that `python -m name` would run, without importing its packages."""
    package, *submodules = name.split(".")
    sys.path.insert(0, os.getcwd())
    try:
        spec = importlib.util.find_spec(package)
        directories = list(spec.submodule_search_locations or ()) if spec else []
    finally:
        del sys.path[0]
    if spec and not directories:
        return spec.origin
    stems = [os.path.join(directory, *submodules) for directory in directories]
    files = [stem + suffix for stem in stems for suffix in (os.sep + "__main__.py", ".py")]
    return next(filter(os.path.isfile, files), None)


def substitute_script(original: str, edited: str) -> None:
    """Run the text of `edited` wherever the script `original` is run: here, and in spawned workers."""
    import runpy
    from importlib.machinery import SourceFileLoader

    with open(edited, "rb") as file:
        code = compile(file.read(), original, "exec")
    runpy_module: Any = runpy
    loader: Any = SourceFileLoader
    get_file_code, get_module_code = runpy_module._get_code_from_file, loader.get_code

    def get_code_from_file(*arguments: str) -> "Any":
        result = get_file_code(*arguments)
        if original not in arguments:  # Its index depends on the Python version.
            return result
        return (code, original) if isinstance(result, tuple) else code  # a pair before Python 3.12

    runpy_module._get_code_from_file = get_code_from_file
    loader.get_code = lambda self, name: code if self.path == original else get_module_code(self, name)


def install_hook() -> None:
    command, launcher = get_command_line(), os.path.join(BOOTSTRAP_DIRECTORY, "sfgans_launch.py")
    if launcher not in command:
        request = {"kind": "start", "command": command, "cwd": os.getcwd()}
        reply, _ = send_request(request)
        if "find" in reply:
            reply, _ = send_request({**request, "script": find_module_file(reply["find"])})
        if "launch" in reply:
            launch = reply["launch"]
            os.chdir(launch["cwd"])
            os.environ.update(launch["environment"], PWD=launch["cwd"])
            os.execv(sys.executable, [sys.executable, *launch["flags"], launcher, json.dumps(launch)])
    if "SFGANS_EDITED" in os.environ:
        substitute_script(*json.loads(os.environ["SFGANS_EDITED"]))
    AfterImport("numpy", lambda numpy: sfgans_client.patch_load(numpy, send_request))


def run_next_sitecustomize() -> None:
    """Run the `sitecustomize` that this directory shadows, if there is one."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != BOOTSTRAP_DIRECTORY]
    own_module = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own_module)
