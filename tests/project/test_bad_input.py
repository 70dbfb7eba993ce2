"""Whatever a repository holds either gives a clean file's findings, or gets one line that names the cause."""

import json
import os
import random
import shutil

import pytest

CODE = "import torch  # é\n\n\ndef shift(x: torch.Tensor):\n    return x + torch.ones(3)\n"
CELL = {"cell_type": "code", "source": CODE}


def notebook(*cells, encoding="utf-8"):
    return json.dumps({"cells": cells}, ensure_ascii=False).encode(encoding)


SOUND = {
    "mark.py": CODE.encode("utf-8-sig"),
    "crlf.py": CODE.replace("\n", "\r\n").encode(),
    "cr.py": CODE.replace("\n", "\r").encode(),
    "mark_and_coding.py": CODE.replace("\n\n", "\n# -*- coding: utf-8 -*-\n", 1).encode("utf-8-sig"),
    "latin.py": CODE.replace("import torch  # é\n", "# é coding: latin-1\nimport torch").encode("latin-1"),
    "gbk.py": CODE.replace("import torch  # é\n\n\n", "#!/bin/python\n# coding=gbk 值\nimport torch\n").encode("gbk"),
    "tabs.py": CODE.replace("    ", "\t").encode(),
    "separators.py": CODE.replace("é", "\u2028\x0b\x1c\x85").replace("\n\n", "\n\f\n", 1).encode(),
    "alias.py": CODE.replace("import torch", "import torch as T").replace("torch.", "T.").encode(),
    "from_import.py": CODE.replace("import torch", "from torch import ones, Tensor").replace("torch.", "").encode(),
    "bad_escape.py": (CODE + "pattern = '\\d'\n").encode(),
    "long_sum.py": (CODE + "total = 1" + " + 1" * 2000).encode(),
    "with space & $(quote)'.py": CODE.encode(),
    "-dash.py": CODE.encode(),
    "two.dots.py": CODE.encode(),
    "new\nline.py": CODE.encode(),
    "模型/网络.py": CODE.encode(),
    os.fsdecode(b"not-utf8-\xe9.py"): CODE.encode(),
    "n" * 250 + ".py": CODE.encode(),
    "mark.ipynb": notebook(CELL, encoding="utf-8-sig"),
    "utf16.ipynb": notebook(CELL, encoding="utf-16"),
    "crlf.ipynb": notebook({**CELL, "source": CODE.replace("\n", "\r\n")}),
    "split_anywhere.ipynb": notebook({**CELL, "source": list(CODE)}, {**CELL, "source": []}),
    "format3.ipynb": json.dumps({"worksheets": [{"cells": [{"cell_type": "code", "input": CODE}]}]}).encode(),
}

UNSOUND = {
    "syntax.py": (b"\n\ndef (:\n", "syntax.py:3: error: cannot check: syntax error: invalid syntax"),
    "python2.py": (b"print 'a'\n", "Missing parentheses"),
    "conflict.py": (b"<<<<<<< HEAD\na = 1\n=======\n", "syntax error"),
    "mixed_indent.py": (b"if a:\n\tb\n        c\n", "inconsistent use of tabs"),
    "binary.py": (bytes(range(256)), "binary data"),
    "utf16.py": (CODE.encode("utf-16"), "saved as UTF-16"),
    "undeclared.py": (b"\n\n# \xe9\n", "undeclared.py:3: error: cannot check: byte 0xe9 is not valid utf-8"),
    "unknown_coding.py": (b"# coding: klingon\n", "unknown encoding: klingon"),
    "not_a_text_coding.py": (b"# coding: zlib\n", "coding line is wrong"),
    "mark_against_coding.py": (b"\xef\xbb\xbf# coding: latin-1\n", "coding line is wrong"),
    "surrogate.py": (b"# coding: unicode_escape\nx = '\\ud800'\n", "surrogates not allowed"),
    "brackets.py": (b"(" * 5000 + b")" * 5000, "too many nested parentheses"),
    "indents.py": (b"".join(b" " * depth + b"if a:\n" for depth in range(200)), "too many levels of indentation"),
    "minus_signs.py": (b"-" * 100_000 + b"1", "nested too deeply"),
    "endless_sum.py": (b"1" + b"+1" * 200_000, "nested too deeply"),
    "huge.py": (b"#" * (8 * 2**20 + 1), "larger than the limit of 8 MiB"),
    "empty.ipynb": (b"", "cut short or damaged"),
    "cut.ipynb": (notebook(CELL)[:50], "cut short or damaged"),
    "lfs.ipynb": (b"version https://git-lfs.github.com/spec/v1\n", "cut short or damaged"),
    "binary.ipynb": (b"\x89PNG\r\n", "not a notebook"),
    "list.ipynb": (b"[]", 'no list of "cells"'),
    "deep.ipynb": (b"[" * 100_000, "nested too deeply"),
    "long_number.ipynb": (b"1" * 5000, "too long a number"),
    "cell_is_null.ipynb": (notebook(None), 'cell 1 has no "cell_type"'),
    "source_is_number.ipynb": (notebook({**CELL, "source": [1]}), '"source" of cell 1 is not text'),
    "cell_syntax.ipynb": (notebook(CELL, {**CELL, "source": "!ls\nx = = 1"}), "cell 2, line 2: syntax error"),
    "cell_zero_byte.ipynb": (notebook({**CELL, "source": "\0"}), "null bytes"),
    "cell_deep.ipynb": (notebook({**CELL, "source": "-" * 100_000 + "1"}), "nested too deeply"),
}


def test_files_as_people_save_them_give_the_same_finding(workspace):
    for name, content in {"clean.py": CODE.encode(), **SOUND}.items():
        workspace.write(name, content)
    for _ in ("cold", "warm"):
        assert sorted(workspace.findings()) == sorted((name, 5, "device-mismatch") for name in ["clean.py", *SOUND])
    for form in ("text", "github", "sarif"):
        assert workspace.check("--format", form).returncode == 1


def test_each_unsound_file_gets_one_line_and_the_rest_are_checked(workspace):
    causes = {name: cause for name, (_, cause) in UNSOUND.items()}
    for name, (content, _) in UNSOUND.items():
        workspace.write(name, content)
    os.mkfifo(workspace.root / "pipe.py")
    (workspace.root / "dangling.py").symlink_to("nowhere")
    (workspace.root / "loop.py").symlink_to("loop.py")
    causes |= {"pipe.py": "not a regular file", "dangling.py": "No such file", "loop.py": "levels of symbolic links"}
    causes["absent"] = "No such file"
    imports = "".join(f"from {name[:-3]} import go; go()\n" for name in causes if name.endswith(".py"))
    workspace.write("net.py", CODE + imports)

    done = workspace.check(".", "absent")
    assert done.returncode == 2
    assert done.stdout.startswith("net.py:5: error: ") and f"could not check {len(causes)}" in done.stdout
    said = {line.partition(":")[0]: line for line in done.stderr.splitlines()}
    assert len(done.stderr.splitlines()) == len(causes)
    for name, cause in causes.items():
        assert cause in said[name]
    for flags in ("--format=json", "--format=github", "--format=sarif", "--diff", "--baseline=accepted.json"):
        assert workspace.check(flags).returncode == 2


@pytest.mark.skipif(os.geteuid() == 0 and not shutil.which("setpriv"), reason="root can read anything")
def test_an_unreadable_file_or_directory_is_named(workspace):
    workspace.write_faulty()
    workspace.write_faulty("secret.py").chmod(0)
    locked = workspace.write_faulty("locked/net.py").parent
    locked.chmod(0)
    without_privilege = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = workspace.run(*without_privilege, "devtypes", "check")
    locked.chmod(0o700)
    if done.stderr.startswith("setpriv"):
        pytest.skip("root cannot give up its privilege here")
    assert done.returncode == 2 and done.stdout.startswith("net.py:5: error: ")
    assert done.stderr.splitlines() == [
        f"{name}: error: cannot check: Permission denied" for name in ("secret.py", "locked")
    ]


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(data) + 1)
        piece = generator.choice(
            [b"", b"\r", b"\n", b"\\", b'"', b"%", b"!", b"\xff", b"\\ud83d", b"\\n", b"[", b"\f", b" "]
        )
        data[start : start + generator.choice([0, 0, 1, 5])] = piece
    return bytes(data)


@pytest.mark.parametrize("count", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_mutated_files_are_checked_or_refused_and_no_repair_breaks_one(workspace, count):
    generator = random.Random(count)
    seeds = [(name.rpartition(".")[2], content) for name, content in SOUND.items() if len(content) < 1000]
    seeds.append(("ipynb", notebook({**CELL, "source": "%%time\n!ls\nx = %pwd\n%time y = 1\n" + CODE}, CELL)))
    for number in range(count):
        suffix, content = generator.choice(seeds)
        workspace.write(f"f{number}.{suffix}", mutated(content, generator))
    before = workspace.check("--color=always", "--no-cache")
    after = workspace.check("--fix", "--no-cache")
    assert "fault in devtypes" not in before.stderr + after.stderr
    refused = before.stderr.count("error: cannot check: ")
    assert 0 < refused < count and f"checked {count - refused} files" in before.stdout
    assert f"checked {count - refused} files" in after.stdout and "Fixed 0" not in after.stderr


def test_running_out_of_memory_is_called_that_and_is_not_cached(workspace):
    workspace.write("flat.py", "import torch\ndef ones():\n    return torch.ones(3)\n" + "x = [1, 2, 3]\n" * 30_000)
    workspace.write("net.py", CODE.replace("torch.ones(3)", "flat.ones()") + "import flat\n")
    done = workspace.run("sh", "-c", "ulimit -v 100000; devtypes check net.py")
    assert (done.returncode, done.stderr) == (2, "net.py: error: cannot check: there is not enough memory\n")
    assert workspace.findings("net.py") == [("net.py", 5, "device-mismatch")]
