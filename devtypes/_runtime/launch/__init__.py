"""Starts whole programs under the simulator, and makes each of their processes join the run."""
