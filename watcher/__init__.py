"""Follows the API server and pushes the latest version of each object into the queue. Runs no user code."""
