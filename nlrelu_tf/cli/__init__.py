"""The `nlrelu` command."""
