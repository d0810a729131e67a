"""Claims objects from the queue, runs their handlers and records the progress."""
