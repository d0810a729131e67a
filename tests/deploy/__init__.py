"""Tests of deploy/, `oarlock rbac` and `oarlock doctor`."""
