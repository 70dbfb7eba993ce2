"""Models of the library functions and classes whose behaviour a stub cannot express."""
