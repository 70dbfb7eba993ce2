"""Python runs this at start-up in the children of a watched run, because the parent put it on PYTHONPATH."""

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
    if os.environ.get("DEVTYPES_WATCH") and sys.hexversion >= 0x030B0000:
        if importlib.util.find_spec("devtypes") is None:
            package = os.path.dirname(os.path.dirname(_HERE))
            _execute(importlib.util.spec_from_file_location("devtypes", os.path.join(package, "__init__.py")))
        import devtypes
        from devtypes._runtime.base.environment import inherited
        from devtypes._runtime.launch.children import join_when_torch_is_imported

        join_when_torch_is_imported()
        if checked := inherited().get("checked"):
            devtypes.install_import_hook(checked, only=inherited().get("only"))
    # This file hides the environment's own sitecustomize, if it has one.
    _execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))


_start()
