"""The objects that take the place of a configuration, a layer or a callback that the probe cannot know."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import nn

from devtypes._core.private_names import BUFFERS, MODULES, PARAMETERS
from devtypes._runtime.backends.common.loaders import mark_as_batch
from devtypes._scenarios.probing import values
from devtypes._scenarios.probing.search import names


class Record(dict[str, Any]):
    """A stand-in for a configuration or a batch, which makes up each key or attribute when it is first read."""

    def __init__(self, guess: Callable[[str], Any], known: Collection[str] = ()) -> None:
        """Make an empty record, which says all the same that it has the `known` keys."""
        vars(self).update(_guess=guess, _known=known)

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, str):
            raise KeyError(key)
        value = self[key] = self._guess(key)
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: object) -> bool:
        is_known = super().__contains__(key) or key in self._known
        return is_known or (isinstance(key, str) and names.device_for(key, None) is not None)

    def keys(self) -> Any:
        self.update({key: self[key] for key in self._known})
        return super().keys()

    def get(self, key: str, *default: Any) -> Any:
        return self[key] if key in self or not default else default[0]

    def copy(self) -> "Record":
        return self

    def __deepcopy__(self, memo: object) -> "Record":
        return self


class Layer(nn.Module):
    """A stand-in for a module, a function or a layer's class. `values.Layer` says what it returns."""

    expansion = 1

    def __init__(self, guess: Callable[[str], Any], gives: str = "input", is_model: bool = False) -> None:
        """Make the placeholder layer.

        With `is_model`, it needs its input where its weight is, as a user's model would.
        """
        super().__init__()
        self._guess, self._gives, self._is_model = guess, gives, is_model
        self.weight = nn.Parameter(torch.ones(values.SIZE, values.SIZE))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensor = next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), None)
        if self._gives == "result":
            return self._guess("result")
        if tensor is None:
            return Layer(self._guess)
        if self._is_model and tensor.is_floating_point() and tensor.dim():
            tensor = tensor * self.weight[0, :1].to(tensor.dtype)
        return tensor.mean() if self._gives == "mean" else tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or any(name in vars(self)[store] for store in (PARAMETERS, BUFFERS, MODULES)):
            return super().__getattr__(name)
        if name in ("weight", "bias", "reset_parameters"):
            raise AttributeError(name)
        return self._guess(name)


class Batches(list[Any]):
    """Stands for a DataLoader: a fault with one of its tensors is blamed on the line that takes the batch."""

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            mark_as_batch(batch, None)
            yield batch
