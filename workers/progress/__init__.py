"""What has been done to an object and what is due, as pure functions. Nothing here does I/O."""
