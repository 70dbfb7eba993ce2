"""Guesses from a parameter's name what the probe should pass for it. The guesses have ids in `_rules/guesses.py`."""

import re

import torch

from devtypes._rules import guesses
from devtypes._runtime.device import gpus
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search.hints import LOADERS
from devtypes._scenarios.probing.values import SIZE, DeviceArgument, Layer, Record, Tensor, Value

_IDS, _LABELS = Tensor((SIZE, SIZE), "int64"), Tensor((SIZE,), "int64")
_LENGTHS = Tensor((SIZE,), "int64", fill=SIZE)
_MATRIX, _SEQUENCE, _VECTOR = Tensor((SIZE,) * 2), Tensor((SIZE,) * 3), Tensor((SIZE,))
_MASKS: list[object] = [Tensor((SIZE,) * 2, "bool"), _MATRIX, Tensor(), Tensor(dtype="bool"), None]

_FLAG = r"(use|is|has|with|do|return|apply|need|enable|share|freeze)_.*|output_(attentions?|hidden_states)|train(ing)?"
_CONFIG = r"(.*_)?(config|configs|cfg|conf|args|opt|opts|options|hparams|hps|hp|params|settings|flags)"

_BATCHES = r"\w*loader|dl|batches"

_EITHER: list[tuple[str, list[object]]] = [
    (_BATCHES, [[(_MATRIX, _LABELS)] * 2, [(Tensor(), Tensor())] * 2, [_MATRIX] * 2, [Record()] * 2, *LOADERS]),
    (r"(.*_)?(criterion|loss_?(fn|fct|func|function))", [Layer("mean"), Layer()]),
    (r"defaults", [Record()]),
    (r"param_groups", [[Record()]]),
    (r"(.*_)?(optimizer|optim)", [values.Optimizer(), Record(), None]),
    (r"(.*_)?(scheduler|logger|writer)", [Record(), None]),
    (_CONFIG, [Record()]),
    (rf"{_FLAG}|verbose|debug|bias|affine|bidirectional|batch_first|inplace|causal|residual|reverse", [False, True]),
    (r"(.*_)?dtype", [torch.float32]),
    (r"reduction", ["mean", SIZE, 1]),
]
_CONSTRUCTOR: list[tuple[str, list[object]]] = [
    (r"(.*_)?(eps|epsilon|tol)", [1e-5]),
    (r".*(drop|prob|momentum|smooth|decay|slope).*|p|(.*_)?(alpha|beta|gamma|tau|lam|lamb|lambda|lmbda)", [0.5, 1]),
    (r"(.*_)?(sigma|std|temp|temperature|margin|thresh|threshold|lr|coef|coeff)", [0.5, 1]),
    (r"(.*_)?(sample_?rate|sampling_rate|sr|fs)", [16000]),
    (r"(.*_)?(strides|dilations|dilation_rates)", [[1] * SIZE, 1]),
    (r"(.*_)?(stride|dilation|dilate|groups?|ratio|rate|expansion|expand|mult|multiplier)", [1, 2]),
    (r"(.*_)?(padding_idx|pad_idx|pad_id|token_id|idx|index|axis|start|min|seed)|min_.*", [0, 1]),
    (r"(.*_)?(padding|pad)(_size)?", [1, 0]),
    (r"(.*_)?(kernel_sizes|kernels|filter_sizes)", [[3] * SIZE, 3]),
    (r"(.*_)?(ker(nel)?(_?size)?|k_?size|ks|filter_size)", [3, 1, (3, 3)]),
    (r"(.*_)?(n|num|nb)_?(.*_)?(layers?|blocks?|stacks?|steps?|iters?|iterations)|depth", [2, 1, [1] * SIZE]),
    (r"layers|depths|blocks", [[1] * SIZE, 2, [Layer()] * 2]),
    (r".*heads?(_num)?", [2, 1, SIZE]),
    (r"(.*_)?(scale|factor|upscale|patch_size)", [2, 1]),
    (r"(.*_)?(img|image)_?(size|dim)|resolution", [32, (32, 32), 64]),
    (r"(.*_)?(img|image|input|obs)_shape", [(SIZE, 32, 32), (SIZE,), SIZE]),
    (r"(.*_)?shape", [(SIZE, SIZE), SIZE, (SIZE,) * 3]),
    (r"max_.*(len|length|positions?|embeddings)|.*_max_len(gth)?", [64]),
    (r"(.*_)?(act|activation|nonlinearity|norm)", [Layer(), "relu", None]),
    (r"(.*_)?(block|layer|module|model|net|network|backbone|encoder|decoder|fn|func|cls|criterion|cell)", [Layer()]),
    (r"conv|transform|generator|discriminator|embedder|f", [Layer()]),
    (r".*(_list|_sizes|_dims)|sizes|dims|scales|widths", [[SIZE] * SIZE, SIZE]),
    (r"(.*_)?(weights?|mean|embeddings?|matrix|adj|mask|anchors|vectors|tensor)", [_VECTOR, _MATRIX, 1.0, None]),
    (r"(rnn|cell)_(type|name|mode)", ["LSTM", "lstm", "GRU"]),
    (r"(.*_)?(name|mode|type|method)", ["default", None]),
]
_CALL: list[tuple[str, list[object]]] = [
    (r"(.*_)?(seq|max)_?len(gth)?", [SIZE, _LENGTHS]),
    (rf"{guesses.LENGTH_NAMES}|.*s_per_.*", [_LENGTHS, [SIZE] * SIZE, SIZE]),
    (r".*masks?", _MASKS),
    (r"edge_index", [Tensor((2, SIZE), "int64")]),
    (r"(.*_)?(ids|tokens?|words?|chars?|text|captions?|sentences?)", [_IDS, _SEQUENCE]),
    (r"(.*_)?(labels?|classes)", [_LABELS, Tensor(), _IDS]),
    (r"(.*_)?(idx|idxs|index|indexes|indices|inds?|id)", [_LABELS, _IDS, 0]),
    (r"(.*_)?(t|times?|timesteps?|steps?)", [_LABELS, _VECTOR, Tensor(), 1]),
    (r"(.*_)?(size|shape)", [SIZE, (SIZE, SIZE)]),
    (r"(n|num)_.*|n|epoch|iteration|height|width|bsz|dim", [SIZE]),
    (r"(.*_)?(alpha|temperature|tau|eps|ratio|rate|threshold|thresh|scale|factor|prob)", [0.5, Tensor(), 1]),
    (r"(.*_)?(adj|adjacency)", [_MATRIX, _SEQUENCE]),
    (r"q|k|v|(.*_)?(query|key|value|queries|keys|values|memory|seq|sequence|hidden_states)", [_SEQUENCE]),
    (r"(.*_)?(hidden|state|states|hx|cache|past)", [_SEQUENCE, None, (_SEQUENCE,) * 2, (_MATRIX,) * 2]),
    (r"(.*_)?(mode|name|phase)", ["train"]),
]


_FUNCTION: list[tuple[str, list[object]]] = [
    (r"(.*_)?(epochs|iters?|iterations|steps|restarts)", [2, 1]),
    (r"count|(.*_)?samples|order|degree|rank", [SIZE, 2, 1]),
]


def is_settings(name: str) -> bool:
    """Return whether a parameter holds a configuration, whose fields are sizes and rates and no tensors."""
    return re.fullmatch(_CONFIG, _normalised(name)) is not None


def is_loader(name: str) -> bool:
    """Return whether a parameter yields batches, which a real loader keeps on the CPU."""
    return guesses.names_loader.is_on and re.fullmatch(_BATCHES, _normalised(name)) is not None


def is_folder(name: str) -> bool:
    """Return whether a parameter that is a path names a folder."""
    return re.search(r"dir|folder|root", _normalised(name)) is not None


def values_for(name: str, is_input: bool, is_forward: bool = True) -> list[Value]:
    """Return the values that a parameter of this name usually takes, in a call or else in a constructor.

    A module's `forward` takes tensors above all. Other functions also take what a constructor does.
    """
    if not guesses.ARGUMENT_NAME.is_on:
        return []
    name = _normalised(name)
    in_call = _CALL if is_forward else [*_FUNCTION, *_CALL, *_CONSTRUCTOR]
    for pattern, usual in (*_EITHER, *(in_call if is_input else _CONSTRUCTOR)):
        if re.fullmatch(pattern, name):
            return list(map(values.of, usual))
    return []


def may_be_on_cpu(name: str) -> bool:
    """Return whether an input of this name, such as `lengths`, may be passed on the CPU."""
    return guesses.names_cpu_input(_normalised(name))


def is_moved_with_batch(name: str) -> bool:
    """Return whether every training loop moves an input of this name, even if the module could take it on the CPU."""
    return guesses.names_moved_input(_normalised(name))


def is_path(name: str) -> bool:
    """Return whether a parameter names a file. No path is made up or borrowed, since the module may write there."""
    return guesses.names_path(_normalised(name))


def asks_for_download(name: str) -> bool:
    """Return whether a parameter is a flag such as `pretrained`."""
    return guesses.names_download(_normalised(name))


def device_for(name: str, default: object) -> DeviceArgument | None:
    """Return what a GPU user would pass for a parameter with this name and default, or None if it is not about that."""
    name = _normalised(name)
    accelerator = gpus.simulated.kind.type if gpus.simulated else "cuda"
    is_tensor_type = type(default) is type(torch.FloatTensor)
    if isinstance(default, torch.device):
        return DeviceArgument("device")
    if isinstance(default, str) and re.fullmatch(r"cpu|cuda(:\d+)?", default):
        return _switch(accelerator, on_cpu="cpu") if name.endswith("type") else DeviceArgument("name")
    if accelerator != "cuda" and ("cuda" in name or is_tensor_type):  # A Mac's user turns CUDA off.
        is_off_switch = guesses.names_cpu_flag(name)
        return _switch(is_off_switch, on_cpu=is_off_switch) if isinstance(default, bool) else None
    if is_tensor_type and not getattr(default, "is_cuda", True):
        return _switch(getattr(torch.cuda, str(getattr(default, "__name__", "")), default), on_cpu=default)
    if guesses.names_cpu_flag(name):
        return _switch(False, on_cpu=True) if default is None or isinstance(default, bool) else None
    if guesses.names_gpu_flag(name) or guesses.names_gpu_option(name):
        return _gpu_option(name, default)
    # A layer's `rank` is that of a matrix. A device for storage is no device to compute on, but needs a device too.
    is_device = guesses.names_device(name) and "rank" not in name
    if (is_device or (guesses.concerns_device(name) and name.endswith("device"))) and not isinstance(default, float):
        return DeviceArgument("index" if type(default) is int else "name" if isinstance(default, str) else "device")
    return None


def _gpu_option(name: str, default: object) -> DeviceArgument | None:
    """Return the value for a parameter that says how many GPUs to use, which ones, or whether to use any."""
    if re.fullmatch(r"(n|num)_?gpus?", name):
        return _switch(1, on_cpu=0)
    if re.fullmatch(r"[a-z]+_?(ids|list)|gpus|devices", name):
        return DeviceArgument("indices")
    if re.fullmatch(r"[a-z]+_?(id|idx|index|num|no)|local_rank", name):
        return DeviceArgument("index")
    if type(default) is int:
        return DeviceArgument("index")
    return _switch(True, on_cpu=False) if default is None or isinstance(default, bool) else None


def _switch(on_gpu: object, on_cpu: object) -> DeviceArgument:
    return DeviceArgument("switch", values.constant(on_gpu), values.constant(on_cpu))


def _normalised(name: str) -> str:
    """Return a name in lower case with underscores, without a leading star or a trailing number."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.removeprefix("self.")).lower().strip("_*0123456789")
