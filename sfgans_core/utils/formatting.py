"""Paths, counts, lists and tables as text."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def format_truncated_list(names: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` of `names`, and count the rest."""
    items = [str(name) for name in names]
    suffix = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + suffix


def format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside it, and otherwise unchanged."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return one line for each row. The first column is left-aligned, and the others are right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip() for name, *cells in rows]
