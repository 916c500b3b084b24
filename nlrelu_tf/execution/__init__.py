"""Hardware, workers, pools and progress."""
