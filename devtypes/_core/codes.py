"""The one table of finding codes, which the front ends, `devtypes explain` and the docs draw on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Code:
    """Describes one error code, such as `device-mismatch`, with a wrong and a corrected example program."""

    name: str
    summary: str
    explanation: str
    wrong: str
    right: str
    default: bool = True
    """Whether it is reported without being asked for."""
    static: bool = True
    """Whether the static checks report it. Only a run finds the others."""


def _code(name: str, summary: str, explanation: str, program: str, wrong: str, right: str, **switches: bool) -> Code:
    """Build an error code's entry. Its two examples are `program` with `{}` replaced by `wrong` and by `right`."""
    return Code(name, summary, explanation, program.format(wrong), program.format(right), **switches)


MISMATCH = _code(
    "device-mismatch",
    "Tensors on different devices meet, or a contract is broken.",
    "The tensors are on different devices for some choice of the caller's. Unannotated parameters are assumed to "
    "agree with each other and with `self`. Create the tensor on the device of the one that it meets.",
    "import torch\n\n\ndef add_positions(x: torch.Tensor):\n    return x + {}\n",
    "torch.arange(x.size(-1))",
    "torch.arange(x.size(-1), device=x.device)",
)
HARDCODED = _code(
    "device-hardcoded",
    "A fixed GPU overrides the device that the caller chose.",
    "`.cuda()` or a literal device puts a tensor on one GPU, and it then meets a tensor whose device is the "
    "caller's choice. That fails on the CPU and on every other GPU. Take the device from the other tensor.",
    "import torch\n\n\ndef add_noise(x):\n    return x + {}\n",
    "torch.randn(x.shape).cuda()",
    "torch.randn(x.shape, device=x.device)",
)
UNREGISTERED = _code(
    "device-unregistered",
    "A tensor or layer that Module.to() will not move is used with one that it will.",
    "`Module.to()` moves parameters, buffers and submodules. It leaves plain attributes, and the contents of plain "
    "lists and dicts, where they are. Use `register_buffer`, `nn.Parameter`, `nn.ModuleList` or `nn.ModuleDict`.",
    "import torch\nfrom torch import nn\n\n\nclass Shift(nn.Module):\n    def __init__(self):\n"
    "        super().__init__()\n        {}\n\n    def forward(self, x):\n        return x + self.offset\n",
    "self.offset = torch.ones(4)",
    'self.register_buffer("offset", torch.ones(4))',
)
DISCARDED_MOVE = _code(
    "device-discarded-move",
    "The result of a move is dropped.",
    "`Tensor.to()`, `.cuda()` and `.cpu()` return a new tensor and leave the old one where it is. Only a module "
    "moves in place. Assign the result.",
    "import torch\n\n\ndef causal_mask(size, device):\n    mask = torch.ones(size, size).tril()\n"
    "    {}\n    return mask\n",
    "mask.to(device)",
    "mask = mask.to(device)",
)
HOST_ONLY = _code(
    "device-host-only",
    "A GPU tensor goes where only a CPU tensor may.",
    "NumPy, the lengths of a packed sequence and `pin_memory` need host memory. Call `.cpu()` first.",
    "def predict(model, batch, device):\n    scores = model(batch).to(device)\n    return {}\n",
    "scores.detach().numpy()",
    "scores.detach().cpu().numpy()",
)
FRAMEWORK_MISMATCH = _code(
    "framework-mismatch",
    "Arrays or objects of different frameworks meet.",
    "TensorFlow absorbs foreign arrays without a word, and a torch tensor plus a NumPy array becomes float64 on "
    "the CPU and fails on a GPU. Convert one side explicitly.",
    "import numpy as np\nimport torch\n\n\ndef shifted():\n    return torch.zeros(3) + {}\n",
    "np.ones(3)",
    "torch.as_tensor(np.ones(3), dtype=torch.float32)",
)
ANNOTATION = _code(
    "device-annotation",
    "A devtypes annotation is malformed, demands nothing, or contradicts the method that it overrides.",
    "A malformed one would raise `AnnotationError` at run time. A variable that only the result has checks nothing. "
    "The message says what to write.",
    "from devtypes import Device, Tensor\n\n\ndef double(x: Tensor[Device[{}], ...]):\n    return 2 * x\n",
    '"cuda0"',
    '"cuda:0"',
)
UNKNOWN = _code(
    "device-unknown",
    "The static checks cannot prove an annotation.",
    "The function has a contract, and some value in it has a device that the checks do not know, or only guess. The "
    "finding names the first one. Tag the function or field that it comes from, or annotate the variable.",
    "from devtypes import Same, Tensor\n\n\ndef shifted(x: Tensor[Same], store) -> Tensor[Same]:\n    return x + {}\n",
    "store.offset",
    "store.offset.to(x.device)",
    default=False,
)
SYNC = _code(
    "device-sync",
    "The CPU waits for the GPU inside `forward` or a training loop.",
    "Reading a value on the host, or a result whose size depends on data, stalls the host until the GPU has "
    "caught up. Keep the value on the device, or read it once after the loop.",
    "from torch import nn\n\n\nclass Normalize(nn.Module):\n    def forward(self, x):\n        return x / {}\n",
    "x.abs().max().item()",
    "x.abs().max()",
    default=False,
)
TRANSFER = _code(
    "device-transfer",
    "Indexing or assignment hides a copy between devices.",
    'PyTorch copies the index or the value in silence, each time. A run reports it when `transfers` is "raise". Keep '
    "the index on the device of the tensor that it indexes.",
    "import torch\n\n\ndef shuffled(rows):\n    return rows[{}]\n",
    "torch.randperm(len(rows))",
    "torch.randperm(len(rows), device=rows.device)",
    static=False,
)
UNSUPPORTED = _code(
    "device-unsupported",
    "The device refuses a dtype, an operator or a mode.",
    "The CPU takes what a GPU may not: MPS has no float64 and lacks some operators, and CUDA multiplies no integer "
    "matrices. Deterministic mode and autocast refuse some operators too. Convert the tensor, or do that step on "
    "the CPU.",
    "def two_hops(adjacency):\n    paths = adjacency.{}\n    return paths @ paths\n",
    "long()",
    "float()",
    static=False,
)
RACE = _code(
    "device-race",
    "The CPU reads the target of a non-blocking copy before it has waited for the GPU.",
    "A copy to the host with `non_blocking=True` returns before the values arrive, so the reader may get what the "
    "memory held before. Synchronize first, or let the copy block.",
    "def total(scores):\n    return scores.to({}).sum().item()\n",
    '"cpu", non_blocking=True',
    '"cpu"',
    static=False,
)
ERROR = _code(
    "device-error",
    "Code that works on the CPU raises an error on the GPU.",
    "The same call was run on both, and no other code fits its error. Often the code looks at a tensor's type, "
    "which names its device, or takes a branch that only a GPU reaches. A test's own assertion is not reported, nor is "
    "an error that the project raises on purpose for that device.",
    "import torch\n\n\ndef epsilon(x):\n    return {}\n",
    '{"torch.FloatTensor": 1e-7}[x.type()]',
    "{torch.float32: 1e-7}[x.dtype]",
    static=False,
)
RESULT = _code(
    "device-result",
    "A result, or a value for the caller's model or callback, is on a device that nobody chose.",
    "The caller has given GPU tensors or a GPU module, and gets a tensor on the CPU or on another GPU, which fails in "
    "the caller's next line. An explicit `.cpu()` is a choice, and is not reported.",
    "import torch\n\n\ndef noise_for(x):\n    return {}\n",
    "torch.randn(x.shape)",
    "torch.randn_like(x)",
    static=False,
)
CHECKPOINT = _code(
    "device-checkpoint",
    "What was saved on a GPU cannot be loaded without one.",
    "`torch.load` puts each tensor on the device on which it was saved, and fails if there is none. Pass "
    "`map_location`, or let the caller pass it.",
    "import torch\n\n\ndef load(path):\n    return torch.load({})\n",
    "path",
    'path, map_location="cpu"',
    static=False,
)
UNUSED_IGNORE = _code(
    "unused-ignore",
    "An ignore comment of devtypes' silences nothing.",
    "The fault is gone, and the comment would hide the next one. Remove it. A comment that may be there for a finding "
    "of a run is not reported.",
    "def double(x):\n    return 2 * x{}\n",
    "  # devtypes: ignore[device-mismatch]",
    "",
    default=False,
)

CODES: dict[str, Code] = {
    code.name: code
    for code in (
        MISMATCH,
        HARDCODED,
        UNREGISTERED,
        DISCARDED_MOVE,
        HOST_ONLY,
        FRAMEWORK_MISMATCH,
        ANNOTATION,
        UNKNOWN,
        SYNC,
        TRANSFER,
        UNSUPPORTED,
        RACE,
        ERROR,
        RESULT,
        CHECKPOINT,
        UNUSED_IGNORE,
    )
}
