"""State that a program has no tensor for, as the extra tensors of a checkpoint.

A plain tensor is stored under its own name. All other values share one, written by `torch.save`.
"""

import io
import json
import pickle
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from .._errors import BerthError
from .._runtime.instance import Extra

_OTHERS = "berth.torch.state"
_MARK = "berth.extra."


def pack(values: Mapping[str, Any]) -> dict[str, Extra]:
    tensors = {name: value for name, value in values.items() if _is_plain(value)}
    if others := {name: value for name, value in values.items() if name not in tensors}:
        try:
            torch.save(others, stream := io.BytesIO())
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise BerthError(f"cannot save the state {list(others)}: {error}") from error
        tensors[_OTHERS] = torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)
    return {
        name: Extra(spelling_of(x.dtype), x.detach().cpu().resolve_conj().contiguous())
        for name, x in tensors.items()
    }


def names_in(metadata: Mapping[str, str]) -> list[str]:
    return [key.removeprefix(_MARK) for key in metadata if key.startswith(_MARK)]


def unpack(files: Mapping[str, Path], names: Iterable[str]) -> dict[str, Any]:
    """The tensors are views of the file."""
    values = {name: read(files[name], name) for name in names}
    if (others := values.pop(_OTHERS, None)) is None:
        return values
    try:
        return values | dict(torch.load(io.BytesIO(others.numpy().tobytes()), "cpu"))
    except Exception as error:
        raise BerthError(f"cannot read '{_OTHERS}' of '{files[_OTHERS]}': {error}") from error


def read(file: Path, name: str) -> Tensor:
    with safetensors.safe_open(file, "pt") as opened:
        tensor: Tensor = opened.get_tensor(name)
        return tensor


def of_model(model: nn.Module, bound: Iterable[Tensor]) -> dict[str, Any]:
    """What its `state_dict` has besides the tensors that are bound to the program."""
    storages = {x.untyped_storage()._cdata for x in bound}
    return {
        name: value
        for name, value in model.state_dict().items()
        if not (_is_plain(value) and value.untyped_storage()._cdata in storages)
    }


def require_alike(path: object, name: str, stored: Any, own: Any) -> None:
    """A module's extra state is its own to judge."""
    if isinstance(own, Tensor) and not name.endswith("_extra_state"):
        theirs, ours = (
            f"{x.dtype} {list(x.shape)}" if isinstance(x, Tensor) else "no tensor"
            for x in (stored, own)
        )
        if theirs != ours:
            raise BerthError(f"'{path}' holds '{name}' as {theirs}, but the model needs {ours}")


def restore(model: nn.Module, values: Mapping[str, Any]) -> None:
    """A layer may give more than it takes back, as those of bitsandbytes do."""
    whole = model.state_dict() if values else {}
    changed = {name: x for name, x in values.items() if not _is_same(x, whole[name])}
    if changed:
        whole.update({n: x.clone() if _is_plain(x) else x for n, x in changed.items()})
        for name in changed.keys() & model.load_state_dict(whole, strict=False).unexpected_keys:
            raise BerthError(f"the file has another '{name}', which the model cannot take")


def _is_same(stored: Any, own: Any) -> bool:
    are_plain = _is_plain(stored) and _is_plain(own) and not own.is_meta
    return are_plain and stored.dtype == own.dtype and torch.equal(stored, own.cpu())


def _is_plain(value: Any) -> bool:
    is_dense = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
    return is_dense and not value.is_quantized and bool(spelling_of(value.dtype))


@cache
def spelling_of(dtype: torch.dtype) -> str:
    """That of safetensors, or none if it has no such type."""
    try:
        file = safetensors.torch.save({"x": torch.empty(0, dtype=dtype)})
    except (KeyError, safetensors.SafetensorError):
        return ""
    return str(json.loads(file[8:])["x"]["dtype"])
