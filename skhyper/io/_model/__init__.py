"""Model files, and the pickles of 0.1.0."""
