"""Applies the parent's GPU simulation, checks and write redirection to a child Python, at start-up from PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _execute(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    # The child may be any interpreter, so this file does not assume the version that devtypes needs.
    if sys.hexversion >= 0x030B0000:
        if os.environ.get("DEVTYPES_SCRATCH"):
            _join_scratch_folder()
        if os.environ.get("DEVTYPES_WATCH"):
            _join_run()
    # This file hides the environment's own sitecustomize, if it has one.
    _execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))


def _import_devtypes() -> None:
    """Import this copy of devtypes, if the child's own environment has none."""
    if importlib.util.find_spec("devtypes") is None:
        package = os.path.dirname(os.path.dirname(_HERE))
        _execute(importlib.util.spec_from_file_location("devtypes", os.path.join(package, "__init__.py")))


def _join_scratch_folder() -> None:
    try:
        _import_devtypes()
        from devtypes._containment import scratch

        scratch.join_inherited()
    except Exception as error:
        # Python would only print the error, and run the program with its writes not redirected.
        print(f"devtypes: error: cannot contain this process: {error!r}", file=sys.stderr, flush=True)
        os._exit(2)


def _join_run() -> None:
    _import_devtypes()
    import devtypes
    from devtypes._runtime.base.environment import inherited
    from devtypes._runtime.launch.children import join_when_torch_is_imported

    join_when_torch_is_imported()
    if checked := inherited().get("checked"):
        devtypes.install_import_hook(checked, only=inherited().get("only"))


_start()
