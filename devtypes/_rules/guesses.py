"""The table of every guess that devtypes makes, shared by all engines.

A guess may do two things: choose what to try, and set a finding's confidence. It never deletes a failure that a run
has seen. Each has an id, which findings name and which the setting `disable-guesses` takes.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from devtypes._core.options import SettingsError
from devtypes._core.values import nearest_hint
from devtypes._diagnostics.finding import Finding, Related

Effect = Literal["chooses", "likely", "possible"]
"""What a guess does: it chooses what to try, or it gives the findings that it touches this confidence."""

TABLE: dict[str, "Guess"] = {}
"""Every guess, by its id."""

_disabled: set[str] = set()


@dataclass(frozen=True, eq=False)
class Guess:
    """Something that is usually true of PyTorch code, and that the code itself does not show."""

    id: str
    effect: Effect
    description: str
    """One full sentence for users, which says what is supposed."""

    def __post_init__(self) -> None:
        TABLE[self.id] = self

    @property
    def is_on(self) -> bool:
        """Whether the settings allow this guess."""
        return self.id not in _disabled

    @property
    def is_trusted(self) -> bool:
        """Whether this guess is on, and right often enough for a finding that rests on it to be shown."""
        return self.is_on and self.effect == "likely"


@dataclass(frozen=True, eq=False)
class NameGuess(Guess):
    """A guess from a name. It is only made about a value of which nothing better is known."""

    pattern: str

    def __call__(self, name: str) -> bool:
        """Return whether the guess is on, and the whole name matches its pattern."""
        return _matches(self.pattern, name) and self.id not in _disabled

    def matches(self, name: str) -> bool:
        """Return whether the whole name matches the pattern, even if the guess is off."""
        return _matches(self.pattern, name)


class Assumption(NamedTuple):
    """A guess on which a static finding rests, with the words that tell the user what was assumed."""

    guess: Guess
    text: str
    """The words that follow "this assumes that"."""


_compiled = cache(re.compile)


@cache
def _matches(pattern: str, name: str) -> bool:
    return _compiled(pattern).fullmatch(name) is not None


def check_ids(ids: Iterable[str]) -> None:
    """Raise a `SettingsError` if one of these ids names no guess."""
    for unknown in ids:
        if unknown not in TABLE:
            hint = nearest_hint(unknown, TABLE)
            raise SettingsError(f'there is no guess "{unknown}" to disable; {hint}')


@contextmanager
def disabled(ids: Collection[str]) -> Iterator[None]:
    """Turn off the guesses with the given ids in this process, until the block ends."""
    check_ids(ids)
    added = set(ids) - _disabled
    _disabled.update(added)
    try:
        yield
    finally:
        _disabled.difference_update(added)


def lowered(finding: Finding, reasons: Collection[Guess]) -> Finding:
    """Return the finding with its confidence lowered to `possible` and a note for each guess in `reasons`, if any.

    Its fix is no longer safe, since the code may be right as it is.
    """
    if not reasons:
        return finding
    notes = [_note_on(finding, guess) for guess in reasons]
    return replace(
        finding,
        confidence="possible",
        guesses=tuple(dict.fromkeys((*finding.guesses, *(guess.id for guess in reasons)))),
        related=(*notes, *finding.related),
        fix=finding.fix and replace(finding.fix, safe=False),
    )


def doubts_about(finding: Finding) -> set[Guess]:
    """Return the guesses that make a finding only `possible`."""
    return {TABLE[name] for name in finding.guesses if name in TABLE and TABLE[name].effect == "possible"}


def without_doubts(finding: Finding) -> Finding:
    """Return a `possible` finding as `likely`, without the guesses that lowered it and their notes."""
    doubts = doubts_about(finding)
    notes = {_note_on(finding, guess) for guess in doubts}
    return replace(
        finding,
        confidence="likely",
        guesses=tuple(name for name in finding.guesses if TABLE.get(name) not in doubts),
        related=tuple(note for note in finding.related if note not in notes),
    )


def _note_on(finding: Finding, guess: Guess) -> Related:
    return Related(finding.file, finding.line, f'only possible, by the guess "{guess.id}": {guess.description}')


def backed(finding: Finding, signs: Iterable[Guess]) -> Finding:
    """Return the finding with the ids of further guesses that speak for it."""
    return replace(finding, guesses=tuple(dict.fromkeys((*finding.guesses, *(sign.id for sign in signs)))))


def is_test(path: Path) -> bool:
    """Return whether a file is taken for a test, or for a helper of tests."""
    return names_test(path.stem) or names_test_folder(path.parent.name)


# What a variable, an attribute or a parameter holds

names_tensor = NameGuess(
    "tensor-name",
    "likely",
    "A variable with a name such as x, logits or labels holds a tensor.",
    r"[xqkv]|x\d|inputs?|logits|hidden_states?|features?|feats?|images?|imgs?|tensor|preds?|predictions?|targets?"
    r"|labels?|query|embeddings?|input_ids|attention_mask|pixel_values|\w+_tensor|\w+_logits",
)
names_device = NameGuess(
    "device-name",
    "likely",
    "A variable with a name such as device or gpu_id holds the device to compute on, which can be a GPU. "
    "One named for storage or offloading does not.",
    r"(?i)(?!.*(cpu|host|offload|stor|cache|buffer|output|orig|low_rank|lora|std_dev))"
    r"((\w*_)?(device|dev|gpu|gpu_id|rank)(_(id|idx|index|name|str|\d))?|device\d|map_location)",
)
concerns_device = NameGuess(
    "device-word",
    "chooses",
    'A variable or a function with "device" in its name holds a device or handles one.',
    r"\w*device\w*",
)
names_device_attribute = NameGuess(
    "device-attribute",
    "chooses",
    "An object computes on the device in its attribute named device, so a lifted call puts the GPU there.",
    r"_?device",
)
names_gpu_flag = NameGuess(
    "gpu-flag",
    "chooses",
    "A flag with a name such as use_cuda or on_gpu turns the GPU on.",
    r"(?i)_?((\w+_)?(use|is|has|with|on|using|enable)_?)?(cuda|gpu)(_(available|enabled|flag|mode))?",
)
names_cpu_flag = NameGuess(
    "cpu-flag",
    "chooses",
    "A flag with a name such as no_cuda or cpu_only turns the GPU off.",
    r"(?i)(\w*_)?(no_?|disable_)(cuda|gpu)|(\w*(use|on|force)_|_)?cpu(_only|_mode)?",
)
names_gpu_option = NameGuess(
    "gpu-option",
    "chooses",
    'A parameter with "gpu" or "cuda" in its name, or one such as devices or local_rank, says which GPUs to use.',
    r"(?i)(.*_)?(gpu|cuda)(_.*)?|((n|num)_?)?gpus?|(gpu|device|cuda)_?(ids?|list|idx|index|num|no)|devices|local_rank",
)
names_dtype = NameGuess(
    "dtype-name",
    "chooses",
    'A variable with "dtype" in its name holds a dtype, so .to() with it is no move.',
    r"(?i)\w*dtype\w*",
)
names_settings = NameGuess(
    "settings-name",
    "chooses",
    "A variable with a name such as args or config holds options, and is no tensor.",
    r"(?i)_?(args|opts?|options|cfg|conf|config|hparams|flags|settings|params|accelerator|fabric)",
)
names_loader = NameGuess(
    "loader-name",
    "chooses",
    "A variable with a name such as train_loader yields batches, as a DataLoader does.",
    r"(?i)\w*(loader|_dl|_iter|iterator)|dl",
)
names_batch = NameGuess(
    "batch-name", "chooses", "The members of a variable named batch are tensors, and not the rows of one.", r"batch"
)
names_tokenizer = NameGuess(
    "tokenizer-name", "likely", "An object named tokenizer makes its tensors on the CPU.", r"\w*tokenizer"
)
names_model = NameGuess(
    "model-name",
    "chooses",
    "A variable with a name such as model or net holds a model, which is meant to run on a GPU too.",
    r"\w*model\w*|\w*net(work)?s?(?![a-z])\w*",
)
names_criterion = NameGuess(
    "criterion-name",
    "likely",
    "A callable with a name such as criterion or loss_fn needs its two arguments on one device.",
    r"(?i)_?(criterion|loss_?(fn|fct|func|function))\w*",
)

# What a function, a class or a file is for

names_private = NameGuess(
    "private-name",
    "chooses",
    "A function or a class whose name starts with an underscore is only called from its own file.",
    r"_\w*(?<!__)",
)
names_dataset = NameGuess(
    "dataset-name", "possible", 'Code or data with "dataset" in its name stays on the CPU.', r"(?i).*dataset.*"
)
names_loading = NameGuess(
    "data-loading-name",
    "possible",
    "A function or a class with a name such as collate_fn or ImageDataset prepares data on the CPU.",
    r"\w*Dataset|(?i:\w*(collat|data_?loader)\w*)",
)
names_plotting = NameGuess(
    "plotting-name",
    "possible",
    'A function, a class or a module with a word such as "plot" or "show" in its name is given CPU tensors.',
    r"(?i)plot(s|ting)?|plt|(im)?show|display|vi[sz]|visuali[sz](e|ation)",
)
names_test = NameGuess(
    "test-file",
    "chooses",
    "The calls in a file named like a test show nothing of where the code is meant to run.",
    r"test_\w*|\w*_test|conftest",
)
names_test_folder = NameGuess(
    "test-folder", "chooses", "The files in a folder named test or tests are tests, or serve them.", r"tests?"
)
names_cpu_folder = NameGuess(
    "cpu-folder",
    "chooses",
    "In a folder for datasets, tests, docs or examples, a function that names no device runs on the CPU.",
    r"data_?(sets?|loaders?)|transforms|augmentations?|preprocess\w*"
    r"|(\w+_)?tests?|docs?|\w*(tutorial|example|notebook)s?",
)
names_example_folder = NameGuess(
    "example-folder",
    "chooses",
    "A script in a folder of examples or tutorials is a whole program, and no other code imports it.",
    r"\w*(tutorial|example|demo)s?",
)
names_data_code = NameGuess(
    "data-file",
    "chooses",
    "A file or a folder named for data prepares it on the CPU, if it also uses NumPy, pandas, files or a DataLoader.",
    r"(?i)(\w+_)?data(_\w+|sets?|loaders?|modules?)?|transforms?|augment\w*|preprocess\w*",
)
names_builder = NameGuess(
    "builder-name",
    "chooses",
    "A function with a name such as build_model may try its module on the CPU, before that is moved.",
    r"_?(build|create|make|construct)\w*",
)
names_setup = NameGuess(
    "setup-name",
    "chooses",
    "A module's method with a name such as init_weights or load_pretrained runs before the module is moved.",
    r"(\w*_)?(re|post|pre)?init(iali[sz][a-z]+)?(?![a-z])\w*|_*(load(?![a-z]|_balanc)\w*|from_\w+|setup\w*|build"
    r"|reset_\w*param\w*|(?!_*(get|compute|calc|att))\w*_weights?)",
)
names_mover = NameGuess(
    "move-method",
    "chooses",
    "A method such as set_device or move_to that calls .to() or .cuda() moves all of its object's tensors.",
    r"(.*_)?move(_.*)?|(?i:.*(cuda|gpu|dev).*)",
)

# What a library does. These match the name that an import resolves to, whatever the file calls it.

names_plotting_library = NameGuess(
    "plotting-library",
    "possible",
    "A function that passes its tensors to Matplotlib, seaborn or Plotly is given CPU tensors.",
    r"matplotlib|pylab|seaborn|plotly",
)
names_media_library = NameGuess(
    "media-library",
    "possible",
    "Code that uses OpenCV, Pillow, scikit-image, imageio or librosa works on samples, on the CPU.",
    r"cv2|PIL|skimage|imageio|librosa",
)
names_library_layer = NameGuess(
    "library-layer",
    "likely",
    "A library's class with a name such as GCNConv or BertModel is a layer that does not move its input.",
    r"(?!(torch|tensorflow|keras|tf_keras|jax|flax|paddle|mxnet|mindspore|mlx|oneflow|jittor)\.)"
    r"(\w+(\.\w+)*\.(nn|layers|models|networks|modules)(\.\w+)*\."
    r"(?=[A-Z])\w*(Conv|Conv\dd|Linear|Attention|Embed|Embedding|Transformer|Encoder|Decoder|Mlp|MLP|Block|Net)"
    r"|torchvision\.models\.(\w+\.)?[a-z_]+(\d\w*|net)|timm\.(models\.)?create_model"
    r"|transformers\.(?!TF|Flax)\w*(Model|Model[A-Z]\w*|For[A-Z]\w*)\.from_pretrained)",
)
names_placing_option = NameGuess(
    "placing-option",
    "chooses",
    "An option such as device_map or load_in_8bit may put a library's layer on a GPU.",
    r"\w*(device|gpu|cuda|load_in|quantiz)\w*",
)

# What the static checks suppose in order to find a bug

GPU_ARGUMENT = Guess("gpu-argument", "likely", "A caller can pass a function's tensor argument on a GPU.")
GPU_MODULE = Guess("gpu-module", "likely", "A module can be moved to a GPU, and is then given its input there.")
MOVABLE_OBJECT = Guess("movable-object", "likely", "An object that has a to() method can be moved to a GPU.")
USED_AS_TENSOR = Guess("used-as-tensor", "likely", "A value of unknown class that is used like an array is a tensor.")
DECLARED_MODEL = Guess(
    "declared-model", "likely", "A parameter that is declared an nn.Module can be on a GPU, and needs its input there."
)
USED_AS_MODEL = Guess(
    "used-as-model",
    "possible",
    "A parameter whose eval() or parameters() is called is a model, which can be on a GPU and needs its input there.",
)
TENSOR_OR_ARRAY = Guess(
    "tensor-or-array", "possible", "A function that takes either a tensor or an array can be given a GPU tensor."
)
ONLY_IMPLEMENTATION = Guess(
    "only-implementation",
    "chooses",
    "A method of an object that the user attaches does what the file's only method of that name does.",
)
CPU_BATCHES = Guess("cpu-batches", "likely", "A loader's batches are on the CPU if the code moves a part of them.")
MODEL_KEEPS_DEVICE = Guess(
    "model-keeps-device", "likely", "An unknown model does not move its input, and gives its result on that device."
)
NEW_MODULE = Guess(
    "new-module", "likely", "A module class that is known only as type[...], and is given no device, builds on the CPU."
)
SAME_DEVICE_CALLEE = Guess(
    "same-device-callee", "likely", "A function that has a device parameter is meant to use its caller's device."
)
DEFAULT_DEVICE = Guess("default-device", "likely", "A caller may set a default device.")
MOVE_RETURNS_COPY = Guess(
    "move-returns-copy", "likely", "A value that is used like a tensor is one, and not an object that moves in place."
)
LOOP_REPEATS = Guess("loop-repeats", "likely", "A loop runs more than once.")
BRANCH_IS_TAKEN = Guess(
    "branch-is-taken", "likely", "A value that only one side of a branch gives can reach the code after that branch."
)

# Signs that a GPU tensor can get to a function, which back `gpu-argument` up

GPU_CALLER = Guess("gpu-caller", "likely", "A function gets GPU tensors if a chain of the project's calls passes one.")
DEVICE_AWARE = Guess("device-aware", "likely", "A function that itself reads or sets a device gets GPU tensors.")
MODULE_CODE = Guess("module-code", "likely", "A module's method, or a function that calls a model, gets GPU tensors.")
LIBRARY_FUNCTION = Guess("library-function", "likely", "The users of a library pass GPU tensors to its functions.")

# Signs, in the source, that code which would fail on a GPU is not meant to run there

NUMPY_FLAG = Guess(
    "numpy-flag", "chooses", "A flag under which a function takes and gives NumPy arrays is only set for CPU data."
)
SAMPLE_TRANSFORM = Guess(
    "sample-transform",
    "chooses",
    "A callable object works on samples, on the CPU, if it uses NumPy data or its file uses transforms.",
)
CALLED_ON_CPU = Guess(
    "called-on-cpu", "possible", "A function that the project only calls with CPU data is never given GPU data."
)
CPU_PROGRAM = Guess(
    "cpu-program", "possible", "Code of an application stays on the CPU if no program that imports it asks for a GPU."
)
NO_GPU_PATH = Guess(
    "no-gpu-path", "possible", "An application's function stays on the CPU if no call can bring a GPU tensor there."
)
DEFAULT_IS_GPU = Guess(
    "default-is-gpu", "possible", "Code that only programs with a default GPU import always runs under that default."
)
EMPTY_PLACEHOLDER = Guess(
    "empty-placeholder", "possible", "An empty tensor that stands in for a real one is not computed with."
)
SPECIAL_TENSOR = Guess(
    "special-tensor",
    "possible",
    "A branch for a special kind of tensor, which a dtype or a library's test tells, does not get an ordinary one.",
)
DATA_OBJECT = Guess(
    "data-object",
    "possible",
    "The tensors in an argument's attributes are on the CPU, if the function handles no device and calls no model.",
)
CPU_INDEX = Guess(
    "cpu-index", "possible", "An argument that indexes a table which an object keeps on the CPU is passed there too."
)
INTEGER_BOOKKEEPING = Guess(
    "integer-bookkeeping",
    "possible",
    "A library's function that makes ids or masks, handles no device and has no GPU caller prepares data on the CPU.",
)
SELF_TRIAL = Guess(
    "self-trial",
    "possible",
    "A module's method that makes up its own input, and takes and gives no tensor, sizes or tests it on the CPU.",
)
QUANTIZED_ON_CPU = Guess(
    "quantized-on-cpu", "possible", "Code that makes torch's quantized tensors runs on the CPU, as their kernels do."
)
CPU_ONLY_FILE = Guess(
    "cpu-only-file", "possible", "A test, or a file that names no device, leaves the code that it uses on the CPU."
)
CPU_ARGUMENT = Guess(
    "cpu-argument", "possible", "An argument that a function uses as a CPU tensor is one that its callers pass there."
)
TEST_TAKES_OTHER_BRANCH = Guess(
    "test-takes-other-branch", "possible", "A test does not take a branch on which it would fail at once on a GPU."
)
TEST_DATA_ON_GPU = Guess("test-data-on-gpu", "possible", "A test's dataset is small enough to be kept on the GPU.")
SAME_GPU = Guess("same-gpu", "possible", "Two ways of naming a GPU in one program are meant for the same one.")
DEVICE_SETTING = Guess(
    "device-setting", "possible", "A device variable that another file sets to the CPU is there to be changed."
)
LIBRARY_MOVES = Guess(
    "library-moves", "possible", "Code in another file that picks a GPU by itself also moves what it is given."
)

# Signs that a failure in a run came from the way in which devtypes placed the values

TEST_TENSOR = Guess(
    "test-tensor", "possible", "A tensor that the test has left on the CPU would be on the GPU for a GPU user."
)
ERROR_IS_HANDLED = Guess(
    "error-is-handled", "possible", "Code that catches a device error, and then returns, has a way round it."
)
MOVED_AFTER_BUILDING = Guess(
    "moved-after-building", "possible", "A module whose constructor is given the device is still moved with .to()."
)
MOVED_MID_STEP = Guess(
    "moved-mid-step",
    "possible",
    "A stored tensor that still awaits its backward pass belongs to one training step, in which nobody moves a model.",
)
DEFAULT_SET_BEFORE_IMPORT = Guess(
    "default-set-before-import", "possible", "Whoever sets a default device does so before importing the project."
)
PROJECT_SETS_DEFAULT = Guess(
    "project-sets-default", "possible", "A project whose own code makes a GPU the default device is used that way."
)
SMALL_RESULT = Guess(
    "small-result", "possible", "A result that is one number, or holds integers or booleans, is of use on the CPU."
)
RESULT_OF_CPU_WORK = Guess(
    "result-of-cpu-work",
    "possible",
    "A result that comes from NumPy, from Python's numbers or from a stored table is meant to be on the CPU.",
)
PRIVATE_RESULT = Guess("private-result", "possible", "The callers of a private function move its result.")
SET_UP_WITHOUT_GPU = Guess(
    "set-up-without-gpu",
    "possible",
    "What a call lacks on the GPU is set up by an import, a constructor or a move method that sees a GPU.",
)
MODULE_LEFT_ON_CPU = Guess(
    "module-left-on-cpu", "possible", "Code that takes data to the CPU for a module knows that the module stays there."
)
DEVICE_FROM_CALLER = Guess(
    "device-from-caller", "possible", "A device that comes from a variable or an argument would be a GPU user's GPU."
)
GPU_BRANCH = Guess(
    "gpu-branch", "possible", "A tensor that is moved under a flag such as use_cuda would be moved for a GPU user."
)
LOADED_DATA = Guess(
    "loaded-data", "possible", "What a test loads from a file or a DataLoader would be on the GPU for a GPU user."
)

# The arguments that the probe makes up

ARGUMENT_NAME = Guess(
    "argument-name", "possible", "A parameter with a name such as size, dropout or mask takes that kind of value."
)
names_path = NameGuess(
    "path-name",
    "chooses",
    "A parameter with a name such as root or checkpoint is a path, for which no text is made up.",
    r"(?!drop_path$)((.*_)?(path|dir|directory|folder|root|file|filename|url|ckpt|checkpoint|logdir)s?(_.*)?|.*path)",
)
names_download = NameGuess(
    "download-flag",
    "chooses",
    "A flag with a name such as pretrained starts a download, and so is turned off.",
    r"(.*_)?(pre_?train(ed)?|download)(_.*)?",
)
LENGTH_NAMES = r"(.*_)?([a-z]?lens|lengths|seqlens|sizes|shapes|counts|offsets)|.*_(len|length)|length|[ioxy]len"
names_cpu_input = NameGuess(
    "lengths-name",
    "possible",
    "An input with a name such as lengths, sizes or counts may stay on the CPU.",
    rf"{LENGTH_NAMES}|.*(size|shape|_cpu|_np)|cpu_.*",
)
names_moved_input = NameGuess(
    "labels-name",
    "chooses",
    "An input with a name such as labels, mask or ids is moved to the GPU with the rest of its batch.",
    r"(.*_)?(labels?|targets?|masks?|tokens|ids|y|gt)",
)
INPUT_ON_CPU = Guess(
    "input-on-cpu",
    "possible",
    "If a module works with one of its tensor arguments on the CPU, its users pass it there.",
)
INPUT_IS_NUMBER = Guess(
    "input-is-number", "possible", "If a module works with a number in place of a tensor, its users pass a number."
)
INPUT_IS_ARRAY = Guess(
    "input-is-array",
    "possible",
    "If a function works with a NumPy array in place of a tensor, its users pass an array.",
)
LOADED_BATCHES = Guess("loaded-batches", "possible", "A loader that is passed to a function gives batches on the CPU.")
BUILT_FROM_GPU_TENSORS = Guess(
    "built-from-gpu-tensors", "possible", "If a module works once it is built from GPU tensors, its users build it so."
)
NO_GPU_CALLER = Guess(
    "no-gpu-caller",
    "possible",
    "A function is only given CPU tensors if it names no device, no layer calls it, it declares no tensor, and it is "
    "no part of a library's interface.",
)
PRIVATE_CALLEE = Guess(
    "private-callee",
    "possible",
    "The callers of a private function give it other arguments than the probe has made up.",
)
CALLED_BEFORE_MOVE = Guess(
    "called-before-move", "possible", "A method that sets a module up is called before the module is moved."
)
NO_DEFAULT_DEVICE = Guess(
    "no-default-device", "possible", "The users of a project that never mentions a default device do not set one."
)
MADE_UP_STATE = Guess(
    "made-up-state",
    "possible",
    "If the probe had to make up an object's attributes, the real ones are of other kinds or on other devices.",
)
UNUSUAL_DTYPE = Guess(
    "made-up-dtype", "possible", "If a GPU refuses a dtype that the probe made up, the module's users pass another."
)
DEVICE_GIVEN_OTHERWISE = Guess(
    "device-given-otherwise",
    "possible",
    'If a module works once it is told its GPU as "cuda", by a keyword or through a setter, its users tell it so.',
)
