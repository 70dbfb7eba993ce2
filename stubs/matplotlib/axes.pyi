"""Device rules for Matplotlib's axes, which read their inputs through NumPy."""
# ruff: noqa

class Axes:
    def plot(self, *data: Array[CPU]) -> object: ...
    hist = plot
    imshow = plot
    scatter = plot
    semilogy = plot
