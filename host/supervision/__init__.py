"""Forking child processes, restarting them, and renewing their leases."""
