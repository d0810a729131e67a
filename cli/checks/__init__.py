"""The commands that examine an operator's code without starting it: `rbac` and `doctor`."""
