"""kopf's own decorators, settings, types and helpers."""
