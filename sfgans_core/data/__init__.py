"""Feature files and data set layouts."""
