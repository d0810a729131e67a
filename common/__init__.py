"""What the watcher and the workers both rest on. Private, like every `oarlock` module that the docs do not name."""
