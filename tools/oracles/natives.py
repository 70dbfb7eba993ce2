"""Which kernels each device has, by native_functions.yaml."""

from pathlib import Path

import torchgen
from torchgen.gen import parse_native_yaml
from torchgen.model import DispatchKey

from devtypes._runtime.device.kinds import caller_name


class Natives:
    """A kernel is named as its overload is."""

    def __init__(self) -> None:
        folder = Path(torchgen.__file__).parent / "packaged/ATen/native"
        parsed = parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))
        self._indices = parsed.backend_indices
        self.functions = {str(each.func.name): each for each in parsed.native_functions}
        self.kernels = {name for name in self.functions if any(self.has(name, key) for key in ("CPU", "CUDA", "MPS"))}

    def has(self, name: str, key: str) -> bool:
        function = self.functions[name]
        delegate = self.functions[str(function.structured_delegate or name)]
        return any(self._indices[DispatchKey.parse(key)].has_kernel(each) for each in (function, delegate))

    def lacks(self, name: str, key: str) -> bool:
        function = self.functions[name]
        is_generic = function.has_composite_kernel and function.structured_delegate is None
        return self.has(name, "CPU") and not self.has(name, key) and not is_generic

    def family(self, name: str) -> list[str]:
        """The kernel's in-place and `out` forms, and itself."""
        signature = self.functions[name].func.signature()
        base = caller_name(name.partition(".")[0])
        kin = [other for other in self.kernels if caller_name(other.partition(".")[0]) == base]
        return [name, *(other for other in kin if self.functions[other].func.signature() == signature)]
