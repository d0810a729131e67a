"""Talking to the API server: credentials, the transport and discovery."""
