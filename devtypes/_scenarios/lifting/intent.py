"""Every guess at what a project's authors mean to run on the host, each with its reason."""

import ast
import re
from collections.abc import Iterator
from types import FrameType, FunctionType

from torch.utils.data import DataLoader, Dataset, Sampler

from devtypes._core import private_names
from devtypes._source.sites import Site
from devtypes._source.syntax import Definition, last_name, parameters

HOST_TYPES = (Dataset, DataLoader, Sampler)
"""Data is loaded on the CPU, often in a forked worker."""
MOVERS = ("to", "cuda", private_names.MODULE_APPLY)
"""A class with such a method of its own takes its tensors along by means that only it knows."""
DEVICE_ATTRIBUTES = ("device", "_device")
"""Where an object keeps the device that it computes on. Others, such as `storage_device`, may be the CPU on purpose."""

_HOST_WORDS = frozenset(
    {"plot", "plots", "plotting", "plt", "show", "imshow", "display", "vis", "viz", "visualize", "visualise"}
    | {"visualization", "visualisation", "dataset", "datasets", "dataloader", "dataloaders", "collate", "collator"}
)
"""In the name of a function, a class or a module."""
_PLOTTERS = frozenset({"matplotlib", "seaborn", "plotly", "PIL"})
_SWITCH = re.compile(r"_?(use_|is_|on_|with_|enable_)?(cuda|gpu)(_enabled)?")
_DEVICE_TALK = re.compile(r"cuda|gpu|dev", re.IGNORECASE)
_WORDS = re.compile(r"[A-Z]?[a-z]+")
_CONVERSIONS = ("tensor", "as_tensor", "asarray", "from_numpy")


def is_mover(name: str, method: object) -> bool:
    """Also such as `set_device` or `move_to`, if it does move something."""
    code = (
        getattr(getattr(method, "fset", method), "__code__", None)
        if isinstance(method, FunctionType | property)
        else None
    )
    is_named = "move" in name.split("_") or _DEVICE_TALK.search(name) is not None
    return name in MOVERS or (is_named and code is not None and not {"to", "cuda"}.isdisjoint(code.co_names))


def names_device(call: Site) -> bool:
    """Whether a call may pass a device, by what it says or through a star."""
    words = [
        each for node in ast.walk(call.node or ast.Pass()) for each in vars(node).values() if isinstance(each, str)
    ]
    has_star = call.keyword(None) is not None or any(
        isinstance(each, ast.Starred) for each in getattr(call.call, "args", ())
    )
    return call.call is None or has_star or any(word == "cpu" or "device" in word.lower() for word in words)


def expects_results(site: Site) -> bool:
    """Code that detaches a tensor before NumPy gets it is written for a model's output, wherever that is."""
    return any(isinstance(each, ast.Attribute) and each.attr == "detach" for each in ast.walk(site.node))


def is_host_function(frame: FrameType) -> bool:
    name = f"{frame.f_globals.get('__name__', '').partition('.')[2]}.{frame.f_code.co_qualname}"
    return any(word.lower() in _HOST_WORDS for word in _WORDS.findall(name))


def is_switched_off(name: str, value: object) -> bool:
    """As in `use_cuda=False`, which a GPU user would have set."""
    return value is False and _SWITCH.fullmatch(name) is not None


def draws(site: Site) -> bool:
    """Whether the function hands its arrays to a plotting or imaging library."""
    names = {name for module, name in _imports(site.source.tree) if module.partition(".")[0] in _PLOTTERS}
    return any(isinstance(each, ast.Name) and each.id in names for each in ast.walk(site.function or ast.Pass()))


def is_moved_on_request(site: Site) -> bool:
    """Whether the function places the tensor under a switch that was read while the tests had no GPU."""
    top = [each for each in site.source.tree.body if not isinstance(each, Definition | ast.ClassDef)]
    scope = site.function or ast.Module(top, [])
    branches = [each for each in ast.walk(scope) if isinstance(each, ast.If | ast.IfExp)]
    for branch in (each for each in branches if _DEVICE_TALK.search(ast.unparse(each.test)) and _is_setting(each.test)):
        if any(last_name(each) in ("cuda", "to") for each in ast.walk(branch) if isinstance(each, ast.Attribute)):
            return True
    # `FloatTensor = torch.cuda.FloatTensor if cuda else torch.FloatTensor`
    is_alias = site.call is not None and not site.text(site.call.func).startswith("torch.")
    kinds = (
        each for each in ast.walk(site.source.tree) if isinstance(each, ast.Attribute) and each.attr.endswith("Tensor")
    )
    return is_alias and any(last_name(each.value) == "cuda" for each in kinds)


def converts_argument(site: Site) -> bool:
    """Whether the line makes a tensor of an argument for which a GPU user could have passed a tensor."""
    call, function = site.call, site.function
    if call is None or function is None or not call.args or not site.callee.endswith((*_CONVERSIONS, "Tensor")):
        return False
    names = {each.id for each in ast.walk(call.args[0]) if isinstance(each, ast.Name)}
    if site.callee in ("as_tensor", "asarray") and site.text(call.args[0]) in parameters(function):
        return True
    tests = [each for each in ast.walk(function) if isinstance(each, ast.Call) and each.args]
    asked = {site.text(each.args[0]) for each in tests if last_name(each.func) in ("isinstance", "is_tensor", "type")}
    return bool(names & asked & set(parameters(function)))


def _is_setting(test: ast.expr) -> bool:
    """As against a question to a tensor or to torch, which a lifted call answers as a GPU would."""
    asked = {each.attr for each in ast.walk(test) if isinstance(each, ast.Attribute)}
    return asked.isdisjoint({"is_cuda", "is_available", "device"})


def _imports(tree: ast.AST) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            module = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
            yield module, (alias.asname or alias.name).partition(".")[0]
