"""Segmentation metrics, their statistics, and decoding."""
