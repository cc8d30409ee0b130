"""Formats numbers and lists, and escapes user-supplied names for each output format."""

import re
from collections.abc import Iterable, Sequence

from ...evaluation.statistics import SCORE_TOLERANCE

CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
FORMULA_PREFIXES = ("=", "+", "-", "@")
LATEX_SYMBOL_NAMES = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # At the start of a row, LaTeX parses these as an option of the preceding `\\`.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"\\text{name}{{}}" for character, name in LATEX_SYMBOL_NAMES.items()}
)


def escape_control_characters(text: str) -> str:
    """Replace control characters, including newlines, and undecodable bytes with escape sequences."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(LATEX_ESCAPES)


def escape_csv_cell(text: str) -> str:
    """Escape control characters, and prevent a spreadsheet from evaluating `text` as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_PREFIXES) else text


def format_signed(value: float) -> str:
    """Round to one decimal, or to one significant digit if `value` would round to zero."""
    if abs(value) < SCORE_TOLERANCE:
        return "0.0"
    return f"{value:+.1f}" if abs(value) >= 0.05 else f"{value:+.1g}"


def format_list(names: Iterable[object]) -> str:
    *rest, last = map(str, names)
    return f"{', '.join(rest)} and {last}" if rest else last


def format_named_list(noun: str, names: Sequence[object]) -> str:
    """Return text such as "splits 1 and 2"."""
    return f"{noun} {names[0]}" if len(names) == 1 else f"{noun}s {format_list(names)}"
