"""Uses a project's code the way that a GPU user would, with calls that come from its tests or from the probe."""
