"""The paper's generator and discriminators."""
