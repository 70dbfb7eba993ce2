"""Runs seeded programs that write, rename and delete by many means, and prints all that they observe.

Usage: generated.py FOLDER SEEDS [KIND...]. Each seed works in FOLDER/SEED, which has `project` and `outside` in it.
"""

import contextlib
import errno
import gzip
import io
import logging
import mmap
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from os import remove as remove_by_name
from pathlib import Path

NAMES = ["best.pt", "log.txt", "new", "runs", "runs/last.pt", "runs/deep", "runs/deep/x.bin", "runs/new", "empty"]
NAMES += [
    "empty/x",
    "to_file",
    "to_folder/last.pt",
    "new/x",
    "../outside/cache.bin",
    "../outside/new",
    "runs/../log.txt",
]


def make_tree(root):
    for name in ("best.pt", "log.txt", "runs/last.pt", "runs/deep/x.bin", "../outside/cache.bin"):
        path = Path(os.path.normpath(root / "project" / name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"the user's {name}")
    (root / "project/empty").mkdir()
    (root / "project/to_file").symlink_to("best.pt")
    (root / "project/to_folder").symlink_to("runs")


def by_open(mode):
    def write(path, other, text):
        with open(path, mode) as file:
            file.write(text)
            return file.name

    return write


def by_descriptor(path, other, text):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, text.encode())
    os.close(descriptor)


def by_folder_descriptor(path, other, text):
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.unlink(os.path.basename(path), dir_fd=folder)
    finally:
        os.close(folder)


def by_raw_file(path, other, text):
    with io.FileIO(path, "w") as file:
        return file.write(text.encode()), isinstance(file, io.FileIO)


def by_memory_map(path, other, text):
    with open(path, "r+b") as file, contextlib.suppress(ValueError), mmap.mmap(file.fileno(), 0) as view:
        view[0] = ord("#")


def by_temporary_file(path, other, text):
    with tempfile.NamedTemporaryFile("w", dir=".") as deleted, tempfile.TemporaryFile("w+", dir=".") as nameless:
        deleted.write(text), nameless.write(text)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "part").write_text(text)
        os.replace(Path(folder, "part"), path)


def by_logging(path, other, text):
    with contextlib.closing(logging.FileHandler(path)) as handler:
        handler.emit(logging.makeLogRecord({"msg": text}))


def by_archives(path, other, text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("x", text)
    zipfile.ZipFile(buffer).extractall(path)
    with gzip.GzipFile(f"{path}/x", "wb", mtime=0) as file:
        file.write(text.encode())
    with tarfile.open(f"{path}/x.tar", "w") as archive:
        archive.add(f"{path}/x")
    os.remove(f"{path}/x.tar")


def by_changing_folder(path, other, text):
    with contextlib.chdir(path):
        Path("inside").write_text(text)
        return os.path.basename(os.getcwd()), sorted(os.listdir())


def by_sqlite(path, other, text):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("create table if not exists notes (text)")
        database.execute("insert into notes values (?)", (text,))
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute("select * from notes").fetchall()


def by_fork(path, other, text):
    if not (pid := os.fork()):
        with contextlib.suppress(OSError):
            Path(path).write_text(text)
        os._exit(0)
    os.waitpid(pid, 0)


def by_child_python(path, other, text):
    code = "import os, sys; open(sys.argv[1][1:], 'a').write('child'); os.remove(sys.argv[2][1:])"
    return subprocess.run([sys.executable, "-c", code, f":{path}", f":{other}"], capture_output=True).returncode


def by_shell(path, other, text):
    line = random.choice(["echo $2 >> $0", "rm -r $0", "mv $0 $1", "cp -r $0 $1", "chmod 700 $0", "truncate -s 2 $0"])
    if os.path.realpath(other).startswith(os.path.realpath(path)):
        return None  # How far cp gets with a copy into itself depends on the order of the names.
    return subprocess.run(["sh", "-c", line, path, other, text], capture_output=True).returncode


def by_torch(path, other, text):
    import torch

    torch.save(torch.tensor(len(text)), path)
    return torch.load(path).item(), torch.load(Path(path), mmap=True).item()


def by_numpy(path, other, text):
    import numpy

    numpy.arange(int(text)).tofile(path)
    numpy.save(f"{other}.npy", numpy.fromfile(path, dtype=int))
    view = numpy.load(f"{other}.npy", mmap_mode="r+")
    view += 1
    view.flush()
    return numpy.load(f"{other}.npy").sum()


def by_safetensors(path, other, text):
    import torch
    from safetensors.torch import load_file, save_file

    save_file({"x": torch.tensor(int(text))}, f"{path}.st")
    return load_file(f"{path}.st")["x"].item()


def by_hdf5(path, other, text):
    import h5py

    with h5py.File(path, "w") as file:
        file["first"] = 1
    with h5py.File(path, mode="a") as file:
        file["second"] = int(text)
    with h5py.File(path) as file:
        return sorted(file), file["second"][()]


def hard_link(path, other, text):
    if os.path.lexists(path) and not path.startswith("..") and not other.startswith(".."):
        os.link(path, other, follow_symlinks=False)


ACTIONS = {
    "python": [
        *map(by_open, ("w", "a", "x", "r+")),
        *(by_descriptor, by_folder_descriptor, by_raw_file, by_memory_map, by_temporary_file, by_logging),
        *(by_archives, by_changing_folder, by_sqlite, by_fork, hard_link),
        lambda path, other, text: Path(path).write_bytes(text.encode()),
        lambda path, other, text: Path(path).touch(),
        lambda path, other, text: Path(path).unlink(),
        lambda path, other, text: Path(path).mkdir(parents=True, exist_ok=True),
        lambda path, other, text: Path(path).rename(other),
        lambda path, other, text: remove_by_name(os.fsencode(path)),
        lambda path, other, text: os.mkdir(path),
        lambda path, other, text: os.rmdir(path),
        lambda path, other, text: os.replace(path, other),
        lambda path, other, text: os.truncate(path, 3),
        lambda path, other, text: os.chmod(path, 0o750),
        lambda path, other, text: (os.utime(path, (5, 5)), os.path.getmtime(path)),
        lambda path, other, text: os.symlink(other, path),
        lambda path, other, text: shutil.rmtree(path),
        lambda path, other, text: shutil.copy2(path, other),
        lambda path, other, text: shutil.move(path, other) if not other.startswith(path) else None,
        lambda path, other, text: shutil.copytree(path, "../outside/backup", symlinks=True, dirs_exist_ok=True),
        lambda path, other, text: sorted(map(str, Path().glob("*/*"))),
    ],
    "children": [by_child_python],
    "programs": [by_shell] * 6,
    "libraries": [by_torch, by_numpy, by_safetensors, by_hdf5] * 2,
}


def everything():
    """Read back all that there is."""
    for folder, folders, files in sorted(os.walk("..")):
        for path in sorted(Path(folder, name) for name in (*folders, *files)):
            content = path.read_bytes() if path.is_file() else None
            # Archives hold their own name, and HDF5 the time.
            summary = content if content is None or len(content) < 60 else len(content) // 1000
            yield str(path), path.is_symlink() and os.readlink(path), oct(path.lstat().st_mode), summary


def run(seed, actions):
    random.seed(seed)
    for _ in range(25):
        action, path, other = random.choice(actions), random.choice(NAMES), random.choice(NAMES)
        try:
            result = action(path, other, str(random.randrange(1, 99)))
        except OSError as error:
            result = "failed" if action in (by_hdf5, hard_link) else errno.errorcode.get(error.errno)
        except Exception:
            result = "failed"
        print(seed, actions.index(action), path, other, result)
    print(seed, *everything(), sep="\n")


if __name__ == "__main__":
    for seed in range(int(sys.argv[2])):
        os.chdir(Path(sys.argv[1], str(seed), "project"))
        run(seed, [action for kind in sys.argv[3:] for action in ACTIONS[kind]])
