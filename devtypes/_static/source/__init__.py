"""The files: parsed, indexed from their trees, and what their names suggest."""
