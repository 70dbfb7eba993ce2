"""`devtypes audit --fix`: tries each fix by running the code with it, and keeps those that pass."""
