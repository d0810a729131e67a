"""Handlers that run beside the passes for as long as their object lives."""
