"""The commands that act on objects: `explain`, `retry` and `release`."""
