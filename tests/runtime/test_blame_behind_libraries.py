"""A run blames the line to change, and not the correct line in which a library or a later call trips over it."""

import inspect

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset, TensorDataset

from devtypes import simulate


def assert_blames_marked_lines(program, *parts, **options):
    sources = [inspect.getsourcelines(part) for part in (*parts, program)]
    marked = [first + n for lines, first in sources for n, line in enumerate(lines) if line.endswith("# here\n")]
    with simulate(keep_going=True, **options) as run:
        program()
    assert [finding.line for finding in run.findings] == sorted(marked)


def test_a_generator_and_not_the_loop():
    def program():
        generator = torch.Generator("cuda")  # here
        for _ in DataLoader([1, 2], shuffle=True, generator=generator):
            pass
        loader = DataLoader([1, 2], shuffle=True)  # here
        with torch.device("cuda"):
            for _ in loader:
                pass

    assert_blames_marked_lines(program)


class Fade(torch.nn.Linear):
    ramp = None

    def forward(self, x):
        if self.ramp is None:
            self.ramp = torch.ones(2, device=x.device)  # here
        return x * self.ramp


def test_a_stale_cache_and_not_the_next_batch():
    def program():
        fade = Fade(2, 2).cuda()
        fade(torch.ones(2).cuda())
        fade.cpu()(torch.ones(2))

    assert_blames_marked_lines(program, Fade)


class Rows(Dataset):
    def __init__(self):
        self.labels = np.zeros(2, dtype=int)
        self.rows = np.ones((2, 2))  # here

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.rows[index], self.labels[index]


def test_float64_data_and_not_the_library_that_moves_it():
    def program():
        data = torch.from_numpy(np.ones(2))  # here
        send_to_device(next(iter(DataLoader(Rows()))), "mps")
        send_to_device(next(iter(DataLoader(TensorDataset(data)))), "mps")

    assert_blames_marked_lines(program, Rows, accelerator="mps")
