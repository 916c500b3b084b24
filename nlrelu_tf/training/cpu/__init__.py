"""Cheaper ways to take the same training step on a CPU."""
