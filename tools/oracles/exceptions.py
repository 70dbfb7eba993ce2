"""The entries of `op_db` on which the simulator and an oracle disagree, by the reason."""

_AUTOCAST = {
    "Autocast stays on inside a kernel that is made of other operators, as here. A fake kernel is made of none.": (
        "ldexp linalg.pinv pinverse pca_lowrank torch.ops.aten._safe_softmax.default "
        "mvlgamma.mvlgamma_p_1 mvlgamma.mvlgamma_p_3 mvlgamma.mvlgamma_p_5"
    ),
    "The CPU's kernel gives its result, or the statistics beside it, another dtype than the fake one does.": (
        "_native_batch_norm_legit native_batch_norm _softmax_backward_data normal"
    ),
    "The sample is a view of a larger storage, which the copy to the GPU leaves behind.": "as_strided.partial_views",
}

EXCEPTIONS: dict[str, dict[str, str]] = {
    "autocast-cuda": _AUTOCAST
    | {
        "These too are made of other operators. MPS lacks them.": "linalg.pinv.hermitian matrix_exp svd_lowrank",
        "It calls index_put, which autocast promotes.": "_unsafe_masked_index_put_accumulate",
        "Its statistics differ as those of the other batch norms do.": "_batch_norm_with_update",
    },
    "autocast-mps": _AUTOCAST
    | {"On MPS torch.norm calls an older operator, which is not cast.": "norm norm.inf nn.functional.normalize"},
    "dtypes-cuda": {
        "The CPU has no kernel for any complex dtype, so there is none to widen to.": "nanmean nansum",
        "One kernel serves all reductions, and takes bool for a sum.": (
            "scatter_reduce.amax scatter_reduce.amin scatter_reduce.prod"
        ),
    },
    "dtypes-mps": {
        "One kernel serves all reductions, and takes int64 for a sum.": (
            "scatter_reduce.amax scatter_reduce.amin scatter_reduce.prod"
        ),
        "Integers are refused beneath the operator that refuses half precision, out of sight.": (
            "nn.functional.conv_transpose3d"
        ),
        "It is the making of the sample that MPS refuses.": "linalg.pinv.singular",
    },
    "kernels-mps": {
        "No kernel is missing on the path that the CPU takes, so the cause is unknown.": "masked.median svd_lowrank",
        "The tables say nothing of sparse kernels.": "sparse.mm.reduce sparse.sampled_addmm",
    },
    "errors-cuda": {
        "The sample calls the method on a Python number, so torch is not reached.": "__rmod__ __rpow__ __rsub__",
        "CUDA's limit of 25 dimensions is not simulated.": "median",
        "The CPU has a kernel of its own, which raises another class of error.": "narrow_copy",
    },
    "cpu-results": {},
    "composites": {
        "Python code does not call these by name, so they have no stub and go unchecked.": (
            "_batch_norm_with_update _chunk_cat _native_batch_norm_legit _softmax_backward_data native_dropout_backward"
        ),
        "A GPU scalar as the target of a single CPU pair takes the result to the GPU.": (
            "nn.functional.cosine_embedding_loss"
        ),
        "It moves its targets and lengths itself, but not when it sees a subclass, as it does here.": (
            "nn.functional.ctc_loss"
        ),
    },
}
