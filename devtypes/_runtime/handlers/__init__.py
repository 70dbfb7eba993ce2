"""The handlers that run each torch call on the watcher's behalf."""
