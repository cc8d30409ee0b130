"""Text files (lists, mappings, labels, predictions), with any line ending, padding or byte order mark."""

import codecs
import contextlib
import re
import sys
from pathlib import Path

from .limits import MAX_TEXT_BYTES
from .problems import DataError, Problem, translate_read_errors

_ENCODINGS_BY_BOM = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}  # from PowerShell's `>`
_FORMAT_PATTERNS = {
    "a byte order mark": "\ufeff",
    "carriage returns": "\r",
    "blank lines": r"^[^\S\n]*\n",
    "spaces or tabs around a line": r"^[^\S\r\n]|[^\S\r\n]\r?$",
}


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines of the text file `path`, stripped."""
    # Concatenated files have a byte order mark at the start of each part.
    text = _read_text(path).replace("\ufeff", "").replace("\r", "\n")
    return list(filter(None, map(str.strip, text.split("\n"))))


def intern_labels(labels: list[str]) -> list[str]:
    """Share one string object per class, since there can be millions of frames."""
    return list(map(sys.intern, labels))


def has_exact_lines(path: Path, lines: list[str]) -> bool:
    """Return whether `path` contains exactly `lines` in UTF-8, each terminated by a newline."""
    return path.read_bytes() == "\n".join([*lines, ""]).encode()


def find_text_problems(path: Path) -> list[Problem]:
    """Return the formatting that `read_lines` accepts and a codebase's `read().split("\\n")[:-1]` does not."""
    if has_exact_lines(path, read_lines(path)):
        return []
    text, problems = _read_text(path), []
    if last_line := text.replace("\r", "\n").rpartition("\n")[2].strip():
        problems.append(Problem("final-newline", path, f"has no newline after its last line, {last_line[:80]!r}"))
    if matches := [name for name, pattern in _FORMAT_PATTERNS.items() if re.search(pattern, text, re.MULTILINE)]:
        problems.append(Problem("untidy-text", path, f"has {' and '.join(matches)}"))
    return problems


def _read_text(path: Path) -> str:
    with translate_read_errors(path):
        if (size := path.stat().st_size) > MAX_TEXT_BYTES:
            raise DataError(Problem("too-large", path, f"has {size:,} bytes. The limit for text is {MAX_TEXT_BYTES:,}"))
        with path.open("rb") as file:
            content = file.read(size or MAX_TEXT_BYTES)  # a pipe has no size
    with contextlib.suppress(UnicodeDecodeError):
        text = content.decode(_ENCODINGS_BY_BOM.get(content[:2], "utf-8"))
        if "\0" not in text:
            return text
    raise DataError(Problem("not-text", path, "is not UTF-8 text"))
