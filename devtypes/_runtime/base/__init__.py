"""What the watcher stands on: the function mode, patches, and the private names of torch that it calls."""
