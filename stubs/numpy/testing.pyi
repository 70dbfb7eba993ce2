"""Device rules for NumPy's assertions, which read a torch tensor through the host."""
# ruff: noqa

def assert_allclose(actual: Array[CPU], desired: Array[CPU], *options: object) -> None: ...

assert_almost_equal = assert_allclose
assert_array_almost_equal = assert_allclose
assert_array_equal = assert_allclose
