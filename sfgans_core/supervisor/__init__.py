"""`sfgans run`: starts a command and supervises its Python processes."""
