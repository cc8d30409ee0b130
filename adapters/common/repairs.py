"""Repairs that apply to several codebases."""

from sfgans_core import Repair

NUMPY_ALIASES = Repair("NumPy has removed np.float and np.int", "*.py", r"\bnp\.(float|int)\b", r"\1")
