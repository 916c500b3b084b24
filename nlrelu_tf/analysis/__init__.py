"""Statistics on a table of runs, and per-layer diagnostics."""
