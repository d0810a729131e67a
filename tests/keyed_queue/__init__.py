"""The scripts of the queue, on a real Redis."""
