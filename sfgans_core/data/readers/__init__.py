"""One module for each feature file format."""
