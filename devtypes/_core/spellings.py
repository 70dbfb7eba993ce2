"""Lists the names with which PyTorch code moves a tensor or names a tensor type. The tables do not import torch."""

MOVE_METHODS = ("to", "cuda", "cpu", "type", "type_as")
"""The methods of a tensor whose result may be on another device."""

LEGACY_DTYPE_NAMES = {
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
    "HalfTensor": "float16",
    "BFloat16Tensor": "bfloat16",
    "ByteTensor": "uint8",
    "CharTensor": "int8",
    "ShortTensor": "int16",
    "IntTensor": "int32",
    "LongTensor": "int64",
    "BoolTensor": "bool",
}
"""The dtype of each legacy type. `torch.FloatTensor` names the CPU as well, and `torch.cuda.FloatTensor` a GPU."""
