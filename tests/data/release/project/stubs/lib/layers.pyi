# With a byte-order mark, CRLF and tabs.
from ..lib import blend as combine

class Base:
	"""A docstring."""

	weight: Tensor[Own, ...]
	def forward(self, x: Tensor[Own, ...]) -> Tensor[Own, ...]: ...
	__call__ = forward
	@property
	def lengths(self) -> Tensor[CPU, ...]: ...
	@lengths.setter
	def lengths(self, value: Tensor[CPU, ...]) -> None: ...
	class Inner:
		def step(self, x: Tensor[CPU]) -> None: ...

class Child(Base):  # A comment.
	@staticmethod
	def build(x: Tensor[Same]) -> Tensor[Same]: ...
