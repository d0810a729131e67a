"""Which processes run, and keeping them alive."""
