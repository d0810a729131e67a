"""Fills a process's indices from Redis, and keeps them current."""
