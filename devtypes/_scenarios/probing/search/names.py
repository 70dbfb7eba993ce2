"""Every guess from a name, in one place."""

import re

import torch

from devtypes._runtime.device import gpus
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.values import SIZE, Device, Layer, Record, Tensor, Value

_IDS, _LABELS = Tensor((SIZE, SIZE), "int64"), Tensor((SIZE,), "int64")
_LENGTHS = Tensor((SIZE,), "int64", fill=SIZE)
_MATRIX, _SEQUENCE, _VECTOR = Tensor((SIZE,) * 2), Tensor((SIZE,) * 3), Tensor((SIZE,))
_MASKS: list[object] = [Tensor((SIZE,) * 2, "bool"), _MATRIX, Tensor(), Tensor(dtype="bool"), None]

_LENGTH_NAMES = r"(.*_)?([a-z]?lens|lengths|seqlens|sizes|shapes|counts|offsets)|.*_(len|length)|length|[ioxy]len"
_ON_HOST = re.compile(rf"{_LENGTH_NAMES}|.*(size|shape|_cpu|_np)|cpu_.*")
_PATHS = re.compile(r"(.*_)?(path|dir|directory|folder|root|file|filename|url|ckpt|checkpoint|logdir)s?(_.*)?|.*path")
_DOWNLOADS = re.compile(r"(.*_)?(pre_?train(ed)?|download)(_.*)?")
_FLAG = r"(use|is|has|with|do|return|apply|need|enable|share|freeze)_.*|output_(attentions?|hidden_states)|train(ing)?"
_CONFIG = r"(.*_)?(config|configs|cfg|conf|args|opt|opts|options|hparams|hps|hp|params|settings|flags)"

_EITHER: list[tuple[str, list[object]]] = [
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
    (rf"{_LENGTH_NAMES}|.*s_per_.*", [_LENGTHS, [SIZE] * SIZE, SIZE]),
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


def values_for(name: str, is_input: bool) -> list[Value]:
    name = _plain(name)
    for pattern, found in (*_EITHER, *(_CALL if is_input else _CONSTRUCTOR)):
        if re.fullmatch(pattern, name):
            return list(map(values.of, found))
    return []


def may_be_on_host(name: str) -> bool:
    return bool(_ON_HOST.fullmatch(_plain(name)))


def goes_with_the_batch(name: str) -> bool:
    """Whether every training loop moves it, even if the module could do with it on the host."""
    return bool(re.fullmatch(r"(.*_)?(labels?|targets?|masks?|tokens|ids|y|gt)", _plain(name)))


def is_path(name: str) -> bool:
    """No path is ever made up or borrowed, since the module may write there."""
    return bool(_PATHS.fullmatch(_plain(name)))


def asks_for_download(name: str) -> bool:
    return bool(_DOWNLOADS.fullmatch(_plain(name)))


def device_for(name: str, default: object) -> Device | None:
    """What a GPU's user would pass for a parameter, if it is about the device."""
    name, kind = _plain(name), gpus.simulated.kind.type if gpus.simulated else "cuda"
    if isinstance(default, torch.device):
        return Device("device")
    if isinstance(default, str) and re.fullmatch(r"cpu|cuda(:\d+)?", default):
        return _switch(kind) if name.endswith("type") else Device("name")
    if kind != "cuda" and ("cuda" in name or type(default) is type(torch.FloatTensor)):
        return _switch("no" in name or "disable" in name) if isinstance(default, bool) else None  # As on a Mac.
    if type(default) is type(torch.FloatTensor) and not getattr(default, "is_cuda", True):
        return _switch(getattr(torch.cuda, str(getattr(default, "__name__", "")), default))
    if re.fullmatch(r"(.*_)?(no_?(cuda|gpu)|disable_(cuda|gpu)|cpu(_only|_mode)?)", name):
        return _switch(False) if default is None or isinstance(default, bool) else None
    if re.fullmatch(r"(n|num)_?gpus?", name):
        return _switch(1)
    if re.fullmatch(r"(gpu|device|cuda)_?(ids|list)|gpus|devices", name):
        return Device("indices")
    if re.fullmatch(r"(gpu|device|cuda)_?(id|idx|index|num|no)|local_rank", name):
        return Device("index")
    if re.fullmatch(r"(.*_|use|is)?(cuda|gpu)(_.*)?", name) and (default is None or isinstance(default, int)):
        return Device("index") if type(default) is int or (name == "gpu" and default is None) else _switch(True)
    if re.fullmatch(r"(.*_)?(device|dev)|map_location", name) and not isinstance(default, float) and name != "std_dev":
        return Device("index" if type(default) is int else "name" if isinstance(default, str) else "device")
    return None


def _switch(value: object) -> Device:
    return Device("switch", values.constant(value))


def _plain(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_*0123456789")
