"""Utilities with no knowledge of the product: files, formatting, devices, progress and signals."""
