"""What stands behind `oarlock.apply`, `get`, `list` and Events."""
