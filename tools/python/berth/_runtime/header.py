"""The constants, structs and functions of Berth's C headers, as ctypes has them."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .._errors import BerthError

_TEXT = "".join(Path(__file__).with_name(name).read_text() for name in ("berth.h", "rules.h"))
_TEXT = re.sub(r"/\*.*?\*/|\\\n|\bconst\b", "", _TEXT, flags=re.DOTALL)
_known: dict[str, Any] = {"void": None, "char*": ctypes.c_char_p}


def _type(declaration: str) -> Any:
    """That of "int64_t *shape", or of a function's "int (*start)(void *context)"."""
    if hook := re.fullmatch(r"(.+)\(\*\w+\)\((.*)\)", declaration, re.DOTALL):
        return ctypes.CFUNCTYPE(_type(hook[1]), *map(_type, hook[2].split(",")))
    name, stars = re.findall(r"\w+", declaration)[0], declaration.count("*")
    if stars and f"{name}*" in _known:
        found, stars = _known[f"{name}*"], stars - 1
    else:
        found = _known[name] if name in _known else getattr(ctypes, f"c_{name}")
    for _ in range(stars):
        found = ctypes.POINTER(found)
    return found


_known["void*"] = ctypes.c_void_p
_known |= {f"{x}_t": getattr(ctypes, f"c_{x}") for x in ("int32", "uint32", "int64", "uint64")}
for _name, _value in re.findall(r"(BERTH_\w+)(?: =| (?=[\d( ]))([\w\s<|()]+?)(?:,|\n)", _TEXT):
    _known[_name] = eval(_value, {}, _known)
for _kind, _body, _name in re.findall(r"typedef (\w+) (?:\w+ )?(?:{(.*?)} )?(\w+);", _TEXT, re.S):
    if _kind != "struct":
        _known[_name] = _known.get(_kind, ctypes.c_int)
    elif not _body:
        _known[f"{_name}*"] = ctypes.c_void_p
    else:
        _members = filter(None, map(str.strip, _body.split(";")))
        _fields = [(re.findall(r"(\w+)(?:\)|$)", x)[0], _type(x)) for x in _members]
        _known[_name] = type(_name, (ctypes.Structure,), {"_fields_": _fields})

C: Any = SimpleNamespace(**_known)


def load(path: Path) -> ctypes.CDLL:
    """With the types of those functions that it has."""
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise BerthError(f"cannot load {path.name}: {error}") from error
    for result, name, taken in re.findall(r"\nBERTH_API ([\w *]+?)(\w+)\((.*?)\);", _TEXT, re.S):
        if function := getattr(library, name, None):
            function.restype = _type(result)
            function.argtypes = list(filter(None, map(_type, taken.split(","))))
    return library
