"""The adapter API, and the preparation of a codebase in a run directory."""
