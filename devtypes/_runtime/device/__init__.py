"""Models the simulated GPUs: which operations and dtypes they accept, and how they compute."""
