"""The default generator network, and its inference path."""
