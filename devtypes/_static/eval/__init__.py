"""Running statements, expressions, calls and loops on abstract values."""
