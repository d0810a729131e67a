"""What the watcher and the workers both rest on."""
