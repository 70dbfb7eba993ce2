"""A small project for the demo of `devtypes audit`. It works on the CPU, and has three bugs that a GPU shows."""
