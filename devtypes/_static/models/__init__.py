"""Models, in Python, the library functions and classes whose effect on devices a stub cannot express."""
