"""The code that runs inside a wrapped process. It needs only the standard library of Python 3.6 or later.

This directory goes on the child's PYTHONPATH, so its modules have names that no codebase would use.
"""
