"""Write Kubernetes operators as plain Python functions."""
