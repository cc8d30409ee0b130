"""A job is one script under `sfgans run`. These modules create one for each kind of command."""
