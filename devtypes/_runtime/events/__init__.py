"""What goes wrong in a run, as data, and what becomes of it."""
