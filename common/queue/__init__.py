"""The keyed queue in Redis."""
