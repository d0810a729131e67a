"""The functions that a running handler calls."""
