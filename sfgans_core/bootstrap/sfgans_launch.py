"""Runs the prepared copy of a script as `__main__`, and reports how it ended."""

import json
import os
import random
import runpy
import sys

from sfgans_hook import AfterImport, send_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(launch: "dict[str, Any]") -> None:
    sys.path[0] = launch["import_root"]
    sys.argv = [launch["script"], *launch["arguments"]]
    seed = launch["seed"]
    if seed is not None:  # The script's own seeding runs later, and takes precedence.
        random.seed(seed)
        AfterImport("numpy", lambda numpy: numpy.random.seed(seed))
        AfterImport("torch", lambda torch: torch.manual_seed(seed))
    launcher_pid, succeeded = os.getpid(), False
    try:
        if launch["module"]:
            runpy.run_module(launch["module"], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(launch["script"], run_name="__main__")
        succeeded = True
    except SystemExit as exit_request:
        succeeded = not exit_request.code
        raise
    finally:
        if os.getpid() == launcher_pid:
            files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
            modules = [file for file in files if isinstance(file, str) and "site-packages" not in file]
            send_request({"kind": "end", "succeeded": succeeded, "modules": modules})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
