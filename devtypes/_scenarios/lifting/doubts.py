"""Finds reasons why a failure in a test's call on the simulated GPU might not happen to a real GPU user.

Each only lowers a finding to `possible`. The guesses themselves are in `_rules/guesses.py`.
"""

import ast
import functools
import re
import traceback
from collections.abc import Collection, Iterator
from types import CodeType, FrameType

from torch import nn

from devtypes._rules import guesses
from devtypes._rules.guesses import Guess
from devtypes._runtime.blame.omissions import device_asked_for, omission_behind
from devtypes._runtime.tracking import frames
from devtypes._runtime.tracking.operands import FaultOperand
from devtypes._runtime.tracking.placement import PlacedBy, Placement
from devtypes._scenarios.lifting.contents import Contents, moves_itself
from devtypes._source import imports
from devtypes._source.instructions import file_of, site_at
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, defaults, last_name

_WORD = re.compile(r"[A-Z]?[a-z]+")
_MENTIONS_DEVICE = re.compile(r"cuda|gpu|dev", re.IGNORECASE)


def from_names(frame: FrameType, owner: object) -> tuple[Guess, ...]:
    """Return the signs, in the name of a function, its class or its module, that it is meant for the CPU."""
    if frame.f_code.co_name == "forward" and isinstance(owner, nn.Module):
        return ()  # A layer runs where its input is, whatever it is called.
    inside_package = str(frame.f_globals.get("__name__", "")).partition(".")[2]
    names, words = _split(f"{inside_package}.{frame.f_code.co_qualname}")
    asked = ((guesses.names_dataset, names), (guesses.names_loading, names), (guesses.names_plotting, words))
    return tuple(guess for guess, parts in asked if any(map(guess, parts)))


@functools.lru_cache(maxsize=4096)
def _split(dotted: str) -> tuple[list[str], list[str]]:
    """Return the names in a dotted name, and the words in those."""
    return dotted.split("."), _WORD.findall(dotted)


def from_libraries(site: Site) -> Iterator[Guess]:
    """Yield a reason to expect CPU tensors if the function around `site` uses a plotting or a media library."""
    for guess in (guesses.names_plotting_library, guesses.names_media_library):
        if site.function is not None and imports.uses_package(site.source, guess, site.function):
            yield guess


def from_origin(origin: Placement, project_files: Collection[str]) -> Iterator[Guess]:
    """Yield reasons to doubt that the line which put a tensor on its device would do the same for a GPU user."""
    assert origin.line is not None
    site = site_at(origin.line)
    if origin.batch is not None or origin.cause is PlacedBy.LOADED:
        yield guesses.LOADED_DATA
        if origin.batch is not None and _is_moved_under_flag(site_at(origin.batch)):
            yield guesses.GPU_BRANCH
    elif origin.cause is PlacedBy.CHOSEN and not any(map(_is_device_literal, ast.walk(site.node))):
        omission = omission_behind(origin)
        if omission is None or omission.construction is None or omission.call[0].co_filename not in project_files:
            yield guesses.DEVICE_FROM_CALLER
    elif origin.cause is PlacedBy.DEFAULT:
        if device_asked_for(site) or site.keyword(None):  # Its value was None.
            if not _project_left_device_out(origin, project_files):
                yield guesses.DEVICE_FROM_CALLER
            return
        if _is_moved_under_flag(site) or _calls_tensor_type_alias(site):
            yield guesses.GPU_BRANCH


def was_placed_by_devtypes(operand: FaultOperand) -> bool:
    """Return whether a tensor is on a GPU because a scenario put it there, and not because the code chose that.

    Where the code chooses for itself and takes the CPU, its user would not have passed such a tensor.
    """
    line = operand.place.root.line
    return operand.place.on_gpu and (line is None or not frames.is_users(line))


def may_pass_device(site: Site) -> bool:
    """Return whether the call at a site may pass a device: it mentions one, has a `*` or `**`, or has no source."""
    call = site.call
    if call is None or site.keyword(None) is not None or any(isinstance(arg, ast.Starred) for arg in call.args):
        return True
    words = [field for node in ast.walk(call) for field in vars(node).values() if isinstance(field, str)]
    return any(word == "cpu" or "device" in word.lower() for word in words)


def detaches(site: Site) -> bool:
    """Return whether the code at a site detaches a tensor, which shows that it is written for a model's output."""
    return "detach" in _attribute_names(site.node)


def _is_device_literal(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and str(node.value).partition(":")[0] in ("cpu", "cuda")


def _project_left_device_out(origin: Placement, project_files: Collection[str]) -> bool:
    """Return whether a factory's device is a parameter for which a caller in the project passed nothing."""
    omission = omission_behind(origin)
    return omission is not None and omission.call[0].co_filename in project_files


def _is_moved_under_flag(site: Site) -> bool:
    """Return whether the site's function moves something under a flag that was set while the tests had no GPU."""
    top_level = [node for node in site.source.tree.body if not isinstance(node, Definition | ast.ClassDef)]
    for node in ast.walk(site.function or ast.Module(top_level, [])):
        is_under_flag = isinstance(node, ast.If | ast.IfExp) and _is_gpu_flag(node.test)
        if is_under_flag and not _attribute_names(node).isdisjoint({"cuda", "to"}):
            return True
    return False


def _is_gpu_flag(test: ast.expr) -> bool:
    """Return whether a condition reads a stored choice of device, such as `use_cuda`.

    Asking a tensor or torch does not count, since that gets a GPU's answer.
    """
    asks_torch = not _attribute_names(test).isdisjoint({"is_cuda", "is_available", "device"})
    return not asks_torch and _MENTIONS_DEVICE.search(ast.unparse(test)) is not None


def _calls_tensor_type_alias(site: Site) -> bool:
    """Return whether a site may call an alias such as `Tensor = torch.cuda.FloatTensor if cuda else ...`."""
    if site.call is None or imports.meaning(site.source, site.call.func).startswith("torch."):
        return False
    attributes = site.source.nodes[ast.Attribute]
    return any(node.attr.endswith("Tensor") and last_name(node.value) == "cuda" for node in attributes)


def is_declared_tensor(function: Site, name: str) -> bool:
    """Return whether a parameter's annotation speaks of a tensor, and of no NumPy array."""
    parameter = next((node for node in ast.walk(function.node) if isinstance(node, ast.arg) and node.arg == name), None)
    text = ast.unparse(parameter.annotation) if parameter is not None and parameter.annotation else ""
    return "Tensor" in text and "array" not in text.lower()


def defaults_to_cpu(constructor: Site) -> bool:
    """Return whether a constructor's `device` has None or the CPU itself as its default, and no variable."""
    if not isinstance(constructor.node, Definition):
        return False
    devices = (value for name, value in defaults(constructor.node).items() if guesses.names_device_attribute(name))
    return any(re.fullmatch(r"None|'cpu'|\w+\.device\('cpu'\)", ast.unparse(device)) for device in devices)


def _attribute_names(tree: ast.AST) -> set[str]:
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def from_missing_state(error: BaseException, code: CodeType, contents: Contents) -> tuple[Guess, ...]:
    """Return a reason to doubt an error that may come from importing and building with no GPU and no `.to()`.

    `code` and `contents` are those of the lifted call.
    """
    is_missing = isinstance(error, NameError | AttributeError) or "'NoneType'" in str(error)
    if not guesses.SET_UP_WITHOUT_GPU.is_on or not (is_missing or isinstance(error, LookupError)):
        return ()
    steps = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    steps = steps[[frame.f_code for frame in steps].index(code) :]
    owners = [*contents.owners, *(frame.f_locals["self"] for frame in steps if "self" in frame.f_locals)]
    keeps_device = any(stored.is_compute_device for stored in contents.devices)
    files = (file_of(frame.f_code) for frame in steps if frames.owner_of(frame) is frames.Owner.USER)
    asks_for_gpus = is_missing and any(file.mentions("is_available", "device_count") for file in files)
    is_doubted = keeps_device or asks_for_gpus or any(moves_itself(type(owner)) for owner in owners)
    return (guesses.SET_UP_WITHOUT_GPU,) if is_doubted else ()
