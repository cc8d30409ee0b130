"""The wrapped process tree: signals, orphan cleanup and detection of unhooked scripts."""
