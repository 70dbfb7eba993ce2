"""What names, imports, classes and annotations refer to."""
