"""The public generator, its file, and the ways to encode with it."""
