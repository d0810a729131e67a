"""The operator's code in one process. Nothing here needs a lease."""
