"""Finds device bugs without running the code, with an abstract interpreter over `ast` that tracks tensors' devices."""
