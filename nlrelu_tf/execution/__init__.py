"""Hardware, workers, pools and progress.

`processes`, `process_main`, `kept`, `relay`, `program_cache` and `shipping` import no TensorFlow, since they run before
it is imported, or in processes that never need it.
"""
