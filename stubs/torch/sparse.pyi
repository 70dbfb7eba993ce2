"""Device rules for torch.sparse."""
# ruff: noqa

def mm(sparse: Tensor[Same, ...], dense: Tensor[Same, ...], reduce: str = ...) -> Tensor[Same, ...]: ...
def addmm(
    mat: Tensor[Same, ...], mat1: Tensor[Same, ...], mat2: Tensor[Same, ...], *, beta: float = 1, alpha: float = 1
) -> Tensor[Same, ...]: ...
def sampled_addmm(
    input: Tensor[Same, ...],
    mat1: Tensor[Same, ...],
    mat2: Tensor[Same, ...],
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor[Same, ...] | None = None,
) -> Tensor[Same, ...]: ...
def softmax(input: Tensor[Same, ...], dim: int, dtype: dtype = None) -> Tensor[Same, ...]: ...

log_softmax = softmax

@reduction
def sum(input: Tensor[Same, ...], dim: object = None, dtype: dtype = None) -> Tensor[Same, ...]: ...
