"""The built-in MS-TCN++: a plain script that calls `np.load`, as any wrapped codebase does."""
