"""What Oarlock serves over HTTP."""
