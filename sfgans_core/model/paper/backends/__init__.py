"""Fast implementations of the paper's layers, with the same weights."""
