"""Installs the hook when a wrapped Python starts. It must parse on Python 2, to report the unsupported version."""

import os
import sys

try:
    if sys.hexversion < 0x03060000:
        raise RuntimeError("it needs Python 3.6 or later, and this is " + sys.version.split()[0])
    import sfgans_hook

    sfgans_hook.install_hook()
except KeyboardInterrupt:
    os._exit(130)
except BaseException as error:
    # Python would print the error and continue with the original features.
    sys.stderr.write("sfgans: cannot hook into " + sys.executable + ": " + (str(error) or repr(error)) + "\n")
    sys.stderr.flush()
    os._exit(1)

sfgans_hook.run_next_sitecustomize()
