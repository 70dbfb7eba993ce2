"""Implements the annotations `Tensor`, `Array`, `Device` and `Framework`, and checks values against them."""
