"""Every guess from a name, with its reason. A guess is only made about a value of which nothing better is known."""

import re
from functools import cache, partial
from pathlib import Path
from typing import Self


class Heuristic(partial[bool]):
    """Tells whether a whole name matches `pattern`. As a partial, it answers a known name without running Python."""

    reason: str

    def __new__(cls, pattern: str, reason: str) -> Self:
        heuristic = super().__new__(cls, cache(lambda name: re.fullmatch(pattern, name) is not None))
        heuristic.reason = reason
        return heuristic


# Variables and attributes
names_tensor = Heuristic(
    r"[xqkv]|x\d|inputs?|logits|hidden_states?|features?|feats?|images?|imgs?|tensor|preds?|predictions?|targets?"
    r"|labels?|query|embeddings?|input_ids|attention_mask|pixel_values|\w+_tensor|\w+_logits",
    "PyTorch code keeps these names for tensors",
)
names_device = Heuristic(
    r"(?i)(?!.*(cpu|host|offload|stor|cache|buffer|output|orig|low_rank|lora))"
    r"((\w*_)?(device|dev|gpu|gpu_id|rank)(_(id|idx|index|name|str|\d))?|device\d|map_location)",
    "it is the device to compute on; one named for storage or offloading is often the CPU",
)
concerns_device = Heuristic(r"\w*device\w*", "it holds a device, or is code that sees to devices")
concerns_gpu = Heuristic(r"(?is).*(device|cuda|gpu).*|to", "a file with no such word trains on the CPU alone")
names_dtype = Heuristic(r"(?i)\w*dtype\w*", "it is a dtype, so `.to()` with it is no move")
names_gpu_flag = Heuristic(
    r"(?i)_?((use|is|has|with|on|using|train_on|enable)_)?(cuda|gpu)(_(available|enabled|flag))?", "it turns the GPU on"
)
names_cpu_flag = Heuristic(r"(?i)_?((no|disable)_(cuda|gpu)|((use|on|force)_)?cpu(_only)?)", "it turns the GPU off")
names_settings = Heuristic(
    r"(?i)_?(args|opts?|options|cfg|conf|config|hparams|flags|settings|params|accelerator|fabric)",
    "it holds options, so its `device` is a choice and it is no tensor",
)
names_constant = Heuristic(r"[A-Z\d_]*[A-Z][A-Z\d_]*", "no instance overrides a class attribute in capitals")
names_loader = Heuristic(r"(?i)\w*(loader|_dl|_iter|iterator)|dl", "it yields batches, as a DataLoader does")
names_samples = Heuristic(r"(?i)\w*dataset\w*", "its items are on the CPU")
names_batch = Heuristic(r"batch", "its members are tensors, not the rows of one")
names_tokenizer = Heuristic(r"\w*tokenizer", "a tokenizer makes its tensors with no device")
names_model = Heuristic(r"\w*model\w*|\w*net(work)?s?(?![a-z])\w*", "it is a model, which is meant to run on a GPU too")
names_criterion = Heuristic(r"(?i)_?(criterion|loss_?(fn|fct|func|function))\w*", "a loss combines its two arguments")

# Functions, classes and files
names_private = Heuristic(r"_\w*(?<!__)", "all of its callers are in its own file")
names_forward = Heuristic(r"forward", "it runs at every step, and takes a tensor first")
names_loading = Heuristic(r"\w*Dataset|(?i:\w*collat\w*)", "it prepares data inside a loader, on the CPU")
names_dataset = Heuristic(r".*Dataset.*", "a library class of this name keeps its items on the CPU")
names_transforms_file = Heuristic(r".*(transform(?!er)|augment).*", "its callable objects work on samples, on the CPU")
names_transforms = Heuristic(r"\w*transforms\w*", "in a file that uses these, callable objects work on samples")
names_test = Heuristic(r"test_\w*|\w*_test|conftest", "its calls show nothing of where the code is meant to run")
names_test_folder = Heuristic(r"tests?", "its files are tests, or serve them")
names_host_folder = Heuristic(
    r"data_?(sets?|loaders?)|transforms|augmentations?|preprocess\w*"
    r"|(\w+_)?tests?|docs?|\w*(tutorial|example|notebook)s?",
    "its plain functions prepare data, teach or serve tests, on the CPU",
)
names_data_code = Heuristic(
    r"(?i)(\w+_)?data(_\w+|sets?|loaders?|modules?)?|transforms?|augment\w*|preprocess\w*",
    "a folder or a file of this name prepares data on the CPU, if its code looks the part",
)
names_host_data = Heuristic(
    r"np|numpy|from_numpy|scipy|pd|pandas|random|open|\w*Dataset|DataLoader", "code that uses it has data on the host"
)
names_media_library = Heuristic(r"cv2|Image|skimage|imageio|librosa", "it reads and edits samples on the host")
names_plotter = Heuristic(r"plt|pyplot|pylab|sns|seaborn", "it draws from host memory")
names_builder = Heuristic(r"_?(build|create|make|construct)\w*", "the module that it builds is moved afterwards")
names_setup = Heuristic(
    r"(\w*_)?(re|post|pre)?init(iali[sz][a-z]+)?(?![a-z])\w*|_*(load(?![a-z]|_balanc)\w*|from_\w+|setup\w*|build"
    r"|reset_\w*param\w*|(?!_*(get|compute|calc|att))\w*_weights?)",
    "a module's method of this name runs while it is being built, before anyone has moved it",
)
names_converter = Heuristic(
    r"(?i)\w*(device|cuda|cpu|gpu|tensor|numpy|(?<!re)move|convert|triton)\w*",
    "a decorator of this name may move or convert the arguments",
)
names_library_layer = Heuristic(
    r"(?!(torch|tensorflow|keras|tf_keras|jax|flax|paddle|mxnet|mindspore|mlx|oneflow|jittor)\.)"
    r"(\w+(\.\w+)*\.(nn|layers|models|networks|modules)(\.\w+)*\."
    r"(?=[A-Z])\w*(Conv|Conv\dd|Linear|Attention|Embed|Embedding|Transformer|Encoder|Decoder|Mlp|MLP|Block|Net)"
    r"|torchvision\.models\.(\w+\.)?[a-z_]+(\d\w*|net)|timm\.(models\.)?create_model"
    r"|transformers\.(?!TF|Flax)\w*(Model|Model[A-Z]\w*|For[A-Z]\w*)\.from_pretrained)",
    "it builds a torch layer that has weights",
)
names_placing_option = Heuristic(r"\w*(device|gpu|cuda|load_in|quantiz)\w*", "it may put the layer on a GPU")
names_record = Heuristic(r"dataclass|define|frozen|s", "a decorator of this name makes a constructor from the fields")
names_expectation = Heuristic(r"raises|assertRaises(Regex)?|suppress", "its block is expected to fail")
names_device_scope = Heuristic(r"\w*(device|empty_weights)\w*", "its block may have another default device")
MODULE_METHODS = ("forward", "training_step")
"""A class with an unread base is a module if it has one of these."""

# Calls on something that is not known
names_move = Heuristic(r"to|cuda|cpu", "batches and models move by the same methods as tensors")
names_move_to_gpu = Heuristic(r"to|cuda|type_as", "it may take its receiver to a GPU")
names_factory = Heuristic(
    r"zeros|ones|empty|full|eye|rand|randn|randint|randperm|arange|linspace|logspace|\w*[tT]ensor|\w+_window",
    "it makes a tensor, on the CPU unless it is given a device",
)
names_data_factory = Heuristic(r"(?i).*tensor.*", "its argument is data, not a size")
names_conversion = Heuristic(r"from_numpy|(as_)?tensor|\w*Tensor", "it makes a tensor of data that is on the host")
names_placing = Heuristic(r"cuda|cpu|numpy|load|sample|from_numpy", "its result's device is not that of an argument")
names_registration = Heuristic(r"\w*Parameter|register_buffer", "what it is given moves with the module")
names_backward = Heuristic(r"backward", "the loop or the file that calls it trains a model")


def is_test(path: Path) -> bool:
    """Whether a file is a test, or serves tests. Those run on the CPU unless they choose a device."""
    return names_test(path.stem) or names_test_folder(path.parent.name)
