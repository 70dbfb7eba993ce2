"""Runs a notebook's cells in order on a kernel of this environment, and prints what they print. It saves nothing."""

import os
import re
import sys
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

from devtypes._core.sources import cell_name

_STYLES = re.compile(r"\x1b\[[0-9;]*m")
_TIMED = re.compile(r"\A(\s*)(%%time\b)")
_TIMED_LINE = re.compile(r"^([ \t]*)%time[ \t]+(?=[^\s-])", re.MULTILINE)
_BLANK_HEAD = re.compile(r"\A\s*\n(?=\S)(?!%%)")
"""IPython would drop these lines, and number the others without them."""


class _Client(NotebookClient):
    def output(self, outs: Any, msg: dict[str, Any], display_id: str | None, cell_index: int) -> Any:
        content = msg["content"]
        if msg["msg_type"] == "stream":
            print(content["text"], end="", file=sys.stderr if content["name"] == "stderr" else sys.stdout, flush=True)
        elif msg["msg_type"] == "error":
            print(_STYLES.sub("", "\n".join(content["traceback"])), file=sys.stderr)
        elif "text/plain" in content.get("data", ()):
            print(content["data"]["text/plain"], flush=True)
        return None


def main(path: str) -> int:
    try:
        notebook = nbformat.read(path, as_version=4)  # type: ignore[no-untyped-call]
        cells = [(cell.cell_type, cell.source) for cell in notebook.cells]
    except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError):
        print(f"devtypes: cannot run {os.path.relpath(path)}: it is cut short, or is no notebook", file=sys.stderr)
        return 2
    # With no kernels listed, "python3" is the ipykernel of this interpreter. It needs no network port.
    transport = "ipc" if os.name == "posix" else "tcp"
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), transport=transport)
    client = _Client(notebook, km=manager, timeout=None, resources={"metadata": {"path": os.path.dirname(path)}})
    try:
        with client.setup_kernel(cleanup_kc=True):
            for index, (kind, source) in enumerate(cells):
                if kind == "code" and client.kc is not None:
                    # The cell's code is compiled under this name. Timed code would have none.
                    name = cell_name(path, index + 1)
                    client.kc.execute(f"__import__('os').environ['IPYKERNEL_CELL_NAME'] = {name!r}", silent=True)
                    cell, source = notebook.cells[index], _TIMED_LINE.sub(r"\1", _TIMED.sub(r"\1# \2", source))
                    cell.source = _BLANK_HEAD.sub(lambda head: "#\n" * head[0].count("\n"), source)
                    client.execute_cell(cell, index)
    except CellExecutionError:
        return 1
    except DeadKernelError:
        print("devtypes: the kernel has died", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(os.path.abspath(sys.argv[1])))
