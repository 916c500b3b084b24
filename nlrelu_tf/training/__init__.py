"""One training run: its spec, its loop and its result."""
