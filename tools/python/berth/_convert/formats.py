"""Tells what a file is from its contents, and reads it or says what to do with it."""

import zipfile
from importlib.util import find_spec
from pathlib import Path

from .._errors import BerthError
from .program import load_program
from .source import Source

_HEAD_BYTES = 1 << 16

_FROM_PYTORCH = "load it in PyTorch, and call berth.export"
_TO_ONNX = "convert it to ONNX with tf2onnx, and import that"
_ONLY_WEIGHTS = (
    "it has no graph, so build the model in PyTorch and call berth.export, or import its ONNX file"
)
_STABLEHLO = "StableHLO", "export the model from its framework as ONNX or .pt2, and import that"
_BERTHS = "a model in Berth's own IR", "give it to 'berth plan' or 'berth train' as it is"
_PICKLE = "a pickle, such as torch.save writes", _FROM_PYTORCH

_BY_MAGIC = {
    (4, b"\0\0\0\0{"): ("a safetensors file", _ONLY_WEIGHTS),
    (0, b"GGUF"): ("a GGUF file", _ONLY_WEIGHTS),
    (0, b"\x89HDF"): ("an HDF5 file, such as Keras writes", _TO_ONNX),
    (0, b"\x80"): _PICKLE,
    (0, b"version https://git-lfs"): ("a pointer of Git LFS", "fetch the file with 'git lfs pull'"),
    (4, b"TFL3"): ("a TensorFlow Lite model", _TO_ONNX),
    (4, b"ORTM"): ("in ONNX Runtime's own format", "import the .onnx file that it was made from"),
}
_BY_MEMBER = {
    "constants.pkl": (
        "a TorchScript archive",
        "export its model with torch.export or torch.onnx.export, and import that",
    ),
    "data.pkl": _PICKLE,
    "model.weights.h5": ("a Keras model", _TO_ONNX),
    "saved_model.pb": ("a TensorFlow SavedModel", _TO_ONNX),
    "config.json": ("a folder from Hugging Face", f"name its .onnx file, or {_FROM_PYTORCH}"),
}
"""Of an archive or a folder. The first that is found decides."""
_PROGRAM_MEMBERS = {"archive_format", "serialized_exported_program.json"}


def read(path: Path) -> Source:
    try:
        if path.is_dir():
            found = _by_members({each.name for each in path.iterdir()})
            raise _refusal(path, *found or ("a folder", "name the .onnx or .pt2 file"))
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if not head.startswith(b"PK\x03\x04"):
            return _read_plain(path, head)
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "the archive is damaged or cut short"
        raise BerthError(f"cannot read '{path}': {cause}") from None
    if members & _PROGRAM_MEMBERS:
        return load_program(path)
    raise _refusal(path, *_by_members(members) or ("a zip archive", "unpack it first"))


def _read_plain(path: Path, head: bytes) -> Source:
    if found := _by_name(path) or _by_contents(head):
        raise _refusal(path, *found)
    if not find_spec("onnx"):
        raise BerthError("reading ONNX needs the onnx package: pip install 'berth-compiler[onnx]'")
    from . import onnx

    try:
        return onnx.read(path)
    except onnx.NotOnnxError:
        if path.suffix in (".pb", ".pbtxt"):
            raise _refusal(path, "perhaps a TensorFlow graph", _TO_ONNX) from None
        raise BerthError(f"'{path}' is neither ONNX nor .pt2, or is cut short") from None


def _by_name(path: Path) -> tuple[str, str] | None:
    return _BY_MEMBER[path.name] if path.name == "saved_model.pb" else None


def _by_members(members: set[str]) -> tuple[str, str] | None:
    return next((found for name, found in _BY_MEMBER.items() if name in members), None)


def _by_contents(head: bytes) -> tuple[str, str] | None:
    for (offset, magic), found in _BY_MAGIC.items():
        if head.startswith(magic, offset):
            return found
    if head.startswith(b"\x08"):  # As ONNX does, whose names may look like anything.
        return None
    if any(word in head for word in (b"stablehlo", b"StableHLO", b"vhlo", b"mhlo.")):
        return _STABLEHLO
    if head.startswith(b"ML\xefR") or b"func.func" in head or b"graph.parameter" in head:
        return _BERTHS if b"graph" in head else ("MLIR of another dialect", _STABLEHLO[1])
    return None


def _refusal(path: Path, what: str, advice: str) -> BerthError:
    return BerthError(f"'{path}' is {what}, and 'berth import' takes only ONNX and .pt2; {advice}")
