"""Implements the mypy plugin, which reports devtypes' static findings as mypy errors."""


def plugin(version: str) -> type:
    """Return the plugin's class. mypy calls this for `plugins = ["devtypes"]`."""
    from devtypes._mypy.hooks import DevtypesPlugin  # The --plugin option is set up before mypy is imported.

    return DevtypesPlugin
