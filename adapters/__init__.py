"""One module per supported codebase."""
