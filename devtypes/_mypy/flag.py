"""Give mypy and dmypy a `--plugin` option. devtypes-mypy-flag.pth calls this only when one of them is given it."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import Any

_OPTION = "--plugin"


def install() -> None:
    """Add the option to mypy's parser by patching argparse. mypy is compiled, and would bypass a patch to itself."""
    parse_args: Callable[..., Any] = argparse.ArgumentParser.parse_args
    if parse_args.__module__ == __name__:  # Python may read a .pth file twice.
        return

    def parse_with_option(parser: argparse.ArgumentParser, *arguments: Any, **keywords: Any) -> Any:
        known = parser._option_string_actions
        if "--shadow-file" in known and _OPTION not in known:  # mypy's own parser, not that of dmypy's client.
            parser.add_argument(_OPTION, action=_AddPlugin, dest="plugins", metavar="MODULE", help="Load a plugin")
        return parse_args(parser, *arguments, **keywords)

    argparse.ArgumentParser.parse_args = parse_with_option  # type: ignore[method-assign,assignment]


class _AddPlugin(argparse.Action):
    """The action of `--plugin`, which adds a plugin to those that mypy's configuration lists."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        # mypy parses twice: into a bare namespace, and then, having read its configuration, into its options.
        if namespace.plugins is None:
            return
        plugins = list(dict.fromkeys([*namespace.plugins, values]))
        # devtypes claims no name, so going first takes nothing from the others, and none of them can hide it.
        namespace.plugins = sorted(plugins, key=lambda name: name != "devtypes")
        # mypy loads no plugins unless it has a configuration file.
        namespace.config_file = namespace.config_file or os.devnull
        if values == "devtypes":
            from devtypes._mypy.messages import register_codes

            register_codes()  # `dmypy run` looks up --enable-error-code before it loads any plugin.
