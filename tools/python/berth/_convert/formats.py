"""Reads a file that can be imported. The driver names any other, and says what to do with it."""

import zipfile
from importlib.util import find_spec
from pathlib import Path

from .. import _driver
from .._errors import BerthError
from .program import load_program
from .source import Source

_ZIP_MAGIC = b"PK\x03\x04"


def read(path: Path) -> Source:
    try:
        if not path.is_dir():
            with path.open("rb") as file:
                is_archive = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
            if is_archive:
                zipfile.ZipFile(path).close()
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "the archive is damaged or cut short"
        raise BerthError(f"cannot read '{path}': {cause}") from None
    if found := _driver.identify(path):
        raise _refusal(path, *found)
    return load_program(path) if is_archive else _read_onnx(path)


def _read_onnx(path: Path) -> Source:
    if not find_spec("onnx"):
        raise BerthError("reading ONNX needs the onnx package: pip install 'berth-compiler[onnx]'")
    from . import onnx

    try:
        return onnx.read(path)
    except onnx.NotOnnxError:
        if path.suffix in (".pb", ".pbtxt"):
            advice = "convert it to ONNX with tf2onnx, and import that"
            raise _refusal(path, "perhaps a TensorFlow graph", advice) from None
        raise BerthError(f"'{path}' is neither ONNX nor .pt2, or is cut short") from None


def _refusal(path: Path, what: str, advice: str) -> BerthError:
    return BerthError(f"'{path}' is {what}, and 'berth import' takes only ONNX and .pt2; {advice}")
