"""Data sets, their sources and their splits."""
