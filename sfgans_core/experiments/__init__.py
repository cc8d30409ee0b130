"""`compare`, `demo`, `score` and `decode`, and the report of a comparison."""
