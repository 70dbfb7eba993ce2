import pytest

from devtypes._core.options import SettingsError
from devtypes._core.settings import load_settings


def test_settings_are_found_from_below_and_paths_start_at_their_file(workspace):
    workspace.write("pyproject.toml", '[tool.devtypes]\nstubs = "mine"\ngpus = 4\nsyncs = "log"\ncache-dir = "c"')
    workspace.write("mine/pyproject.toml", "[project]\nname = 'inner'")
    settings = load_settings(workspace.root / "mine")
    assert (settings.root, settings.gpus, settings.syncs) == (workspace.root, 4, "log")
    assert (settings.stubs, settings.cache_dir) == ((workspace.root / "mine",), workspace.root / "c")


def test_the_search_ends_at_the_top_of_the_repository(workspace):
    workspace.write("pyproject.toml", "[tool.devtypes]\ngpus = 4")
    workspace.write("inner/.git/HEAD", "")
    settings = load_settings(workspace.root / "inner")
    assert (settings.root, settings.gpus) == (workspace.root / "inner", None)


def test_a_byte_order_mark_and_crlf_are_read(workspace):
    workspace.write("pyproject.toml", b"\xef\xbb\xbf[tool.devtypes]\r\ngpus = 3\r\n")
    assert load_settings(workspace.root).gpus == 3


def test_a_broken_file_that_is_not_about_devtypes_is_left_alone(workspace):
    workspace.write("pyproject.toml", "[tool.other\n")
    assert load_settings(workspace.root).root == workspace.root


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[tool.devtypes]\nexlude = []", 'has no setting "exlude"; did you mean "exclude"?'),
        ("[tool.devtypes]\ncache_dir = 'c'", 'has no setting "cache_dir"; did you mean "cache-dir"?'),
        ("[tool.devtypes]\nenable = ['sync']", '"enable" cannot be "sync"; did you mean "device-sync"?'),
        ("[tool.devtypes]\nsyncs = 'rase'", '"syncs" cannot be "rase"; did you mean "raise"?'),
        ("[tool.devtypes]\ngpus = true", '"gpus" must be a whole number'),
        ("[tool.devtypes]\ngpus = -1", '"gpus" must be a whole number'),
        ("[tool.devtypes]\ncache = 'no'", "\"cache\" must be true or false, not 'no'"),
        ("[tool.devtypes]\nexclude = [1]", '"exclude" must be text, not 1'),
        ("[tool.devtypes]\nstubs = ['absent']", "absent, which is not a directory"),
        ("[tool]\ndevtypes = 1", "tool.devtypes must be a table"),
        ("[tool.devtypes]\ngpus = = 2", "invalid TOML: Invalid value (at line 2"),
        ("[tool.devtypes]".encode("utf-16"), "TOML must be saved as UTF-8"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(workspace, content, message):
    file = workspace.write("pyproject.toml", content)
    with pytest.raises(SettingsError) as error:
        load_settings(workspace.root)
    assert str(error.value).startswith(str(file))
    assert message in str(error.value)
