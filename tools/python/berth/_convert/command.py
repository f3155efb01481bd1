"""The command line of `berth import`."""

import argparse
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from .._api import export
from .._errors import BerthError
from . import formats
from .sizes import Sizes
from .trainee import LOSSES, Trainee

_DONE, _DIAGNOSED, _WRONG_USAGE = range(3)
_WRITTEN = "model.mlir", "weights.safetensors", "inputs.safetensors"
_EXAMPLES = """examples:
  # A classifier, for batches of up to 32
  berth import resnet.onnx --loss cross-entropy --size batch=32 -o resnet
  # A program of torch.export that returns its own loss
  berth import model.pt2 -o model
"""


def main(words: Sequence[str]) -> int:
    arguments = _parser().parse_args(words)
    logging.disable()  # PyTorch logs, with a traceback, errors that it then raises.
    try:
        _require_room(arguments.o)
        source = formats.read(arguments.model)
        sizes = Sizes(source, dict(arguments.size))
        trainee = Trainee(source, arguments.loss, sizes.largest_inputs())
        export(
            trainee, trainee.batch, arguments.o, dynamic=True, evaluate=True, predict=trainee.query
        )
    except BerthError as error:
        print(f"berth: error: {error}", file=sys.stderr)
        return _DIAGNOSED
    finally:
        logging.disable(logging.NOTSET)
    print(*_summary(trainee, sizes.bounds, arguments.o), sep="\n")
    return _DONE


def _require_room(folder: Path) -> None:
    for name in _WRITTEN:
        if os.path.lexists(folder / name):
            raise BerthError(f"-o would replace '{folder / name}'; name another folder")


def _summary(trainee: Trainee, bounds: Mapping[str, int], folder: Path) -> Iterator[str]:
    """Reads the inputs back from the model, since the trace may have narrowed their sizes."""
    with (folder / "model.mlir").open() as model:
        entry = next(line for line in model if line.lstrip().startswith("func.func @train("))
    learned = [each for each in trainee.parameters() if each.requires_grad]
    weights = sum(each.numel() for each in learned)
    yield f"Wrote '{folder}', with {weights:,} trainable weights in {len(learned)} tensors"
    inputs = re.findall(r"%arg\d+: \S*tensor<([^>]*)> \{graph.name = (\"[^\"]*\")", entry)
    for tensor_type, name in inputs:
        yield f"  input {name}: {tensor_type}"
    for name, bound in bounds.items():
        if bound > 1 and not re.search(rf"(?<![\w.]){re.escape(name)}(_by_\d+)*\[", entry):
            yield f"  '{name}' does not vary by itself: the model fixes it, or ties it to another"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        usage = "note: 'berth import --help' shows the usage"
        self.exit(_WRONG_USAGE, f"berth: error: {message}\n{usage}\n")


def _parser() -> _Parser:
    parser = _Parser(
        "berth import",
        description="Turns an ONNX or .pt2 file into a model that trains",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="The .onnx or .pt2 file")
    parser.add_argument("-o", type=Path, required=True, metavar="DIR", help="The folder to write")
    parser.add_argument(
        "--loss",
        choices=LOSSES,
        help="Compares the first output with the input 'labels' (default: that output is the loss)",
    )
    parser.add_argument(
        "--size",
        type=_bounds,
        action="extend",
        default=[],
        metavar="LIST",
        help="The largest of each size that varies, such as batch=8,sequence=128",
    )
    return parser


def _bounds(text: str) -> list[tuple[str, int]]:
    pairs = [part.rpartition("=")[::2] for part in text.split(",")]
    if not all(name and re.fullmatch(r"[1-9][0-9]{0,11}", bound.strip()) for name, bound in pairs):
        raise argparse.ArgumentTypeError(f"'{text}' is no list such as batch=8,sequence=128")
    return [(name.strip(), int(bound)) for name, bound in pairs]
