"""What PyTorch programmers' names say about values of which nothing else is known."""

import re
from functools import cache

_TENSOR = re.compile(
    r"[xqkv]|x\d|inputs?|logits|hidden_states?|features?|feats?|images?|imgs?|tensor|preds?|predictions?|targets?"
    r"|labels?|query|embeddings?|input_ids|attention_mask|pixel_values|\w+_tensor|\w+_logits"
)
_DEVICE = re.compile(r"(\w*_)?(device|dev|gpu|gpu_id|rank)(_(id|idx|index|name|str|\d))?|device\d|map_location", re.I)
_HOST_DEVICE = re.compile(r"cpu|host|offload|stor|cache|buffer|output|orig|low_rank|lora", re.I)
_DTYPE = re.compile(r"\w*dtype\w*", re.I)
_GPU_FLAG = re.compile(r"_?((use|is|has|with|on|using|train_on|enable)_)?(cuda|gpu)(_(available|enabled|flag))?", re.I)
_CPU_FLAG = re.compile(r"_?((no|disable)_(cuda|gpu)|((use|on|force)_)?cpu(_only)?)", re.I)
_SETTINGS = re.compile(r"_?(args|opts?|options|cfg|conf|config|hparams|flags|settings|params|accelerator|fabric)", re.I)
_LOADER = re.compile(r"\w*(loader|_dl|_iter|iterator)|dl", re.I)
_CRITERION = re.compile(r"_?(criterion|loss_?(fn|fct|func|function))\w*", re.I)
_SETUP = re.compile(r"_*(reset_\w*param\w*|\w*init\w*|\w*_weights?|load\w*|from_\w+|setup\w*|build)")


@cache
def names_tensor(name: str) -> bool:
    return _TENSOR.fullmatch(name) is not None


@cache
def names_device(name: str) -> bool:
    """Whether this is the device to compute on. One named for storage or offloading is often the CPU."""
    return _DEVICE.fullmatch(name) is not None and _HOST_DEVICE.search(name) is None


def names_dtype(name: str) -> bool:
    return _DTYPE.fullmatch(name) is not None


@cache
def gpu_switch(name: str) -> bool | None:
    """If this is a flag that turns the GPU on or off, the value that turns it on."""
    return True if _GPU_FLAG.fullmatch(name) else False if _CPU_FLAG.fullmatch(name) else None


def names_settings(name: str) -> bool:
    return _SETTINGS.fullmatch(name) is not None


def names_loader(name: str) -> bool:
    return _LOADER.fullmatch(name) is not None


def names_loading(name: str) -> bool:
    """Whether a class or function of this name prepares data inside a loader, where tensors are on the CPU."""
    return name.endswith("Dataset") or "collat" in name.lower()


def names_transforms(name: str) -> bool:
    return "transform" in name.replace("transformer", "") or "augment" in name


def names_tokenizer(name: str) -> bool:
    return name.endswith("tokenizer")


def names_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def names_model(name: str) -> bool:
    return "model" in name or "net" in name


def names_criterion(name: str) -> bool:
    return _CRITERION.fullmatch(name) is not None


def names_setup(name: str) -> bool:
    """Whether a module's method of this name runs while it is being built, before anyone has moved it."""
    return _SETUP.fullmatch(name) is not None
