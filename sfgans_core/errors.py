"""How sfgans reports to users: its logger, its exception, and the translation of system errors into that."""

import contextlib
import logging
import re
from collections.abc import Iterator

# torch has one class for its own allocator. A CUDA context, cuBLAS, cuDNN, MPS and the CPU raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile("OutOfMemoryError|out of memory|_ALLOC_FAILED|can't allocate memory")

log = logging.getLogger("sfgans")


class SfgansError(Exception):
    """Invalid input. The message names the file, what was found, what was expected and what to do."""


class WriteError(SfgansError, OSError):
    """A full disk, or a path that is not writable."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}. Free disk space, fix permissions or use another path."


def is_out_of_memory(error: BaseException) -> bool:
    is_torch_error = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(repr(error)) is not None
    return is_torch_error or isinstance(error, MemoryError)


@contextlib.contextmanager
def translate_system_errors() -> Iterator[None]:
    """Convert `OSError` and out-of-memory errors to `SfgansError`. Other exceptions keep their traceback."""
    try:
        yield
    except (SfgansError, BrokenPipeError):
        raise
    except OSError as error:
        raise SfgansError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        detail = re.split(r"(?<=iB)\. |\n", str(error))[0] or "on the host"
        raise SfgansError(
            f"Out of memory ({detail}). Free some memory or choose another --device, and run the same command again: "
            "a fit or a comparison resumes where it stopped."
        ) from None
