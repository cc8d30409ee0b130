"""Fitting a generator, and measuring how well it predicts."""
