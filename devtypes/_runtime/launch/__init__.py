"""Whole programs under the watcher: their processes, and how each joins the run."""
