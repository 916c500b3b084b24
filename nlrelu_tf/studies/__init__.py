"""Studies: lists of runs that are planned, executed, stored and judged."""
