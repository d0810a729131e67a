"""kopf's ways to start an operator: from a program, a command or a test."""
