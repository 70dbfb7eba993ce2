"""Takes the network and other programs away from code that is called with made-up arguments."""

import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from devtypes._containment import linux, refusals


def isolated(record: Callable[[str], object], for_good: bool) -> ExitStack:
    """Return a context in which Python refuses the network and other programs. `record` is told what was refused.

    With `for_good`, Linux also refuses them to C code, from now until the process ends.
    """
    if for_good and sys.platform == "linux":
        with suppress(OSError):  # A kernel may have been built without seccomp.
            linux.deny_calls(linux.call_numbers("execve", "execveat"), (socket.AF_INET, socket.AF_INET6))
    rules = refusals.for_programs(lambda command, environment: False)
    rules["_winapi.CreateProcess"] = lambda *_: "starting a process"  # multiprocessing calls this itself.
    rules["socket.__new__"] = _opening_socket
    for name in ("connect", "bind", "sendto", "sendmsg"):
        rules[f"socket.{name}"] = lambda connection, address: _opening_socket(connection, connection.family)
    for name in ("getaddrinfo", "gethostbyname", "gethostbyaddr", "getnameinfo"):
        rules[f"socket.{name}"] = lambda host, *_: f"looking up {host} on the network"
    return refusals.refuse(rules, record)


def _opening_socket(connection: object, family: int, *_: Any) -> str | None:
    """Refuse a socket for the network. A local one is allowed, as torch passes tensors between processes with it."""
    return "using the network" if family in (socket.AF_INET, socket.AF_INET6) else None
