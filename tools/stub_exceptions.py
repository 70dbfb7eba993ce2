"""The torch operators that depart from "every tensor on one device", which the schema does not tell.

The keys are names from native_functions.yaml, or of Python functions. An in-place variant takes the entry of
its plain form, except for the tensor that it writes to, which is never excused.
"""

SAME = "Tensor[Same, ...]"
OR_CPU_SCALAR = f"{SAME} | CpuScalar"
OR_ANY_SCALAR = f"{SAME} | AnyScalar"
OR_CPU = f"{SAME} | Tensor[CPU, ...]"
ON_CPU = "Tensor[CPU, ...]"
ANYWHERE = "Tensor"

# Every input may be a CPU scalar. The generator adds the pointwise operators marked `device_check: NoCheck`,
# which go straight to TensorIterator. These are their aliases, and composites built from them alone.
TAKE_CPU_SCALARS = """
    __and__ __iand__ __or__ __ior__ __xor__ __ixor__ __irshift__ arctan2 divide true_divide multiply subtract rsub
    greater greater_equal less less_equal not_equal max min floor_divide float_power ldexp special_xlogy
    isclose allclose dist pairwise_distance kl_div poisson_nll_loss margin_ranking_loss hinge_embedding_loss
    triplet_margin_loss einsum l1_loss
"""
# Of those, these broadcast a scalar in Python before the operator sees it.
BROADCAST_FIRST = ("l1_loss",)

# Parameters with a rule of their own. Those left out must be on the common device.
PARAMETERS: dict[str, dict[str, str]] = {
    # TensorCompare.cpp where_self_out copies every 0-dim operand.
    "where": dict.fromkeys(("condition", "self", "other"), OR_ANY_SCALAR),
    # cuda/PointwiseOpsKernel.cu and cuda/Lerp.cu take a CPU scalar in one position, or in none.
    "addcmul": {"tensor2": OR_CPU_SCALAR},
    "addcdiv": {},
    "lerp": {"weight": OR_CPU_SCALAR},
    # The value is read with item() or copied.
    "fill": {"value": OR_ANY_SCALAR},
    "masked_fill": {"value": OR_ANY_SCALAR},
    "index_fill": {"value": OR_ANY_SCALAR},
    "narrow": {"start": ANYWHERE},
    "linspace": {"start": ANYWHERE, "end": ANYWHERE},
    "logspace": {"start": ANYWHERE, "end": ANYWHERE},
    # TensorAdvancedIndexing.cpp: a read checks its indices, a write moves them.
    "index": {"indices": OR_CPU},
    "_unsafe_index": {"indices": OR_CPU},
    "index_put": {"indices": ANYWHERE, "values": OR_ANY_SCALAR},
    "_index_put_impl": {"indices": ANYWHERE, "values": OR_ANY_SCALAR},
    # These end in copy_, which joins any two devices.
    "copy": {"src": ANYWHERE},
    "_foreach_copy": {"src": ANYWHERE},
    "pad_sequence": {"sequences": ANYWHERE},
    "slice_scatter": {"src": ANYWHERE},
    "select_scatter": {"src": ANYWHERE},
    "diagonal_scatter": {"src": ANYWHERE},
    "as_strided_scatter": {"src": ANYWHERE},
    # Only the other tensor's shape or type is read.
    "view_as": {"other": ANYWHERE},
    "expand_as": {"other": ANYWHERE},
    "reshape_as": {"other": ANYWHERE},
    "resize_as": {"the_template": ANYWHERE},
    "is_same_size": {"other": ANYWHERE},
    "is_set_to": {"tensor": ANYWHERE},
    "result_type": {"tensor": ANYWHERE, "other": ANYWHERE},
    "_has_compatible_shallow_copy_type": {"from": ANYWHERE},
    "unflatten_dense_tensors": {"tensors": ANYWHERE},
    # Not read at all if the projections have separate weights.
    "multi_head_attention_forward": {"in_proj_weight": ANYWHERE},
    # Read on the host.
    "tensor_split": {"tensor_indices_or_sections": ON_CPU},
    "_pack_padded_sequence": {"lengths": ON_CPU},
    "_pad_packed_sequence": {"batch_sizes": ON_CPU},
    "randint_like": {"high": ON_CPU},
    **{rnn: {"batch_sizes": ON_CPU} for rnn in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
    # These move the argument themselves.
    "ctc_loss": dict.fromkeys(("targets", "input_lengths", "target_lengths"), ANYWHERE),
    "bernoulli": {"p": ANYWHERE},
    **{f"_fused_{name}": {"lr": OR_CPU_SCALAR} for name in ("adam", "adamw", "sgd")},
    "_fused_adagrad": {"lr": OR_CPU_SCALAR, "state_steps": OR_CPU},
    # ForeachUtils.h convert_tensor_to_scalar_list reads these on the host.
    **{f"_foreach_{name}": {"scalars": ON_CPU} for name in ("addcmul", "addcdiv")},
    # These make their result like their first operand, and a result is never excused.
    **{f"logical_{name}": {"other": OR_CPU_SCALAR} for name in ("and", "or", "xor")},
    # The target meets the rest only in `where`.
    "cosine_embedding_loss": {"target": OR_ANY_SCALAR},
    # The variance gains a dimension before it is used.
    "gaussian_nll_loss": dict.fromkeys(("input", "target"), OR_CPU_SCALAR),
    # Loss.cpp makes the result from the target, and multiplies that by the rest.
    "binary_cross_entropy_with_logits": dict.fromkeys(("self", "input", "weight", "pos_weight"), OR_CPU_SCALAR),
}

# These run on the device of their first GPU operand, even if that is only a scalar.
ON_FIRST_GPU = ("where", "masked_fill")

# Results that are not on the common device, by position.
RESULTS: dict[str, dict[int, str]] = {
    "_pack_padded_sequence": {1: ON_CPU},
    "_pad_packed_sequence": {1: ON_CPU},
    "_shape_as_tensor": {0: ON_CPU},
}

# On a GPU these always wait for it: to read a value, to size their result, or to check LAPACK's status.
SYNC = """
    item is_nonzero equal allclose _local_scalar_dense _assert_scalar nonzero argwhere masked_select bincount
    combinations unique unique_consecutive unique_dim unique_dim_consecutive _unique _unique2 cov corrcoef
    to_sparse to_sparse_csr to_sparse_csc gaussian_nll_loss ctc_loss
    inverse cholesky cholesky_inverse svd pinverse matrix_exp linalg_inv linalg_cholesky linalg_solve linalg_eig
    linalg_eigvals linalg_eigh linalg_eigvalsh linalg_svd linalg_svdvals linalg_pinv linalg_lstsq
    linalg_lu_factor linalg_ldl_factor linalg_matrix_rank linalg_matrix_exp linalg_tensorinv linalg_tensorsolve
"""
# Of those, these hand a tensor's value to Python.
HOST_READS = ("item", "is_nonzero")

# These wait only for some arguments.
SYNC_IF: dict[str, dict[str, tuple[str, ...]]] = {
    "one_hot": {"unset": ("num_classes",)},
    "repeat_interleave": {"on_gpu": ("repeats",), "unset": ("output_size",)},
    "where": {"on_cpu": ("condition", "self", "other")},
    "masked_fill": {"on_gpu": ("value",)},
    "index_fill": {"on_gpu": ("value",)},
    "fill": {"on_other_gpu": ("value", "self")},
    "narrow": {"on_gpu": ("start",)},
    "histc": {"equal": ("min", "max")},
    "normal": {"on_gpu": ("std",)},
    "isin": {"outnumbers": ("test_elements", "elements"), "unset": ("assume_unique",)},
    "index_put": {"puts_from_host": ("indices", "values")},
}

# Functions written in Python that draw random numbers without taking a generator.
RANDOM_IN_PYTHON = r"dropout|rrelu|gumbel|fractional|attention"

# Operators of other back ends, and kernels that Python code does not call by name.
SKIPPED = (
    r"backward|^_?(cudnn|miopen|mkldnn|mps|fbgemm|nnpack|thnn|slow_conv|test_|cast_|nested|cslt|sparse_semi|triton)"
    r"|^_(?!_|foreach|fused_(adam|sgd|adagrad)|amp_|pack_padded|pad_packed|unique|weight_norm$|standard_gamma$"
    r"|sample_dirichlet|softmax$|log_softmax$|unsafe_index$|index_put_impl|local_scalar|shape_as|has_compatible"
    r"|native_multi_head|transformer_encoder|int_mm|scaled_mm$|grouped_mm|addmm_activation|assert_async|is_a.._true)"
)
