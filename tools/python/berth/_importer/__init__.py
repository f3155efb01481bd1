"""Imports a PyTorch model as a module of the graph dialect."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from .._errors import BerthError
from .._inputs import Signature
from .._outputs import Outputs
from .._shapes import Signatures
from .._state import ModelState, StateTensor
from . import ops
from .aliasing import Storage
from .capture import Select, capture, eval_mode, loss_of, model_name
from .interpreter import Interpreter
from .ir import (
    ELEMENT_TYPES,
    Entry,
    Location,
    Shape,
    Value,
    print_module,
    quote,
    reachable,
    tensor_type,
)


class Traced(NamedTuple):
    """What the caller of an entry must know about it."""

    results: list[tuple[Shape, torch.dtype]]
    written: list[str]
    """The buffers that it changes."""
    draws: bool
    """Whether it draws random numbers."""


class Imported(NamedTuple):
    ir: str
    entries: dict[str, Traced]


def import_model(
    state: ModelState, signatures: Signatures, groups: Mapping[str, int], *, evaluate: bool = False
) -> Imported:
    """Imports the entry `train`, and perhaps `evaluate`, for each signature; all return the loss.

    `groups` names the parameters that train, and gives each its group. Adds to `state` the other
    tensors that the model turns out to use.
    """
    entries = _trace_each("train", "train", state, signatures, lambda _: loss_of)
    if evaluate:
        with eval_mode(state.model):
            entries += _trace_each("evaluate", "evaluate", state, signatures, lambda _: loss_of)
    return _finish(state, groups, entries)


def import_function(
    state: ModelState, signatures: Signatures, outputs: Mapping[str, Outputs]
) -> Imported:
    """Imports a split entry `function` for each signature.

    `outputs` has a member for each suffix, which learns what the model returns.
    """
    entries = _trace_each("function", "split", state, signatures, lambda s: outputs[s].flatten)
    groups = {entry.name: 0 for entry in state.tensors if entry.requires_grad}
    return _finish(state, groups, entries)


def _trace_each(
    stem: str, kind: str, state: ModelState, signatures: Signatures, select: Callable[[str], Select]
) -> list[tuple[Entry, Traced]]:
    entries = []
    for suffix, signature in signatures:
        try:
            program = capture(state, signature, select(suffix))
            entries.append(_trace(stem + suffix, kind, program, state, signature))
        except BerthError as error:
            if not suffix:
                raise
            raise BerthError(f"for the inputs {signature.text}: {error}") from error.__cause__
    return entries


def _finish(
    state: ModelState, groups: Mapping[str, int], entries: Sequence[tuple[Entry, Traced]]
) -> Imported:
    state.settings.remember()
    state.tensors = [entry for entry in state.tensors if entry.spec.dtype in ELEMENT_TYPES]
    declarations = [_declare(entry, groups) for entry in state.tensors]
    ir = print_module(declarations, [entry for entry, _ in entries])
    return Imported(ir, {entry.name: traced for entry, traced in entries})


def _trace(
    entry_name: str, kind: str, program: ExportedProgram, state: ModelState, signature: Signature
) -> tuple[Entry, Traced]:
    interpreter = Interpreter()
    inputs = {
        spec.name: Value("", [], spec.shape, spec.dtype, spec.dtype.is_floating_point)
        for spec in signature.tensors
    }
    for name, value in inputs.items():
        value.location = Location(f"input {name}")
    storages: dict[StateTensor, Storage] = {}
    with torch.inference_mode():
        sources = _sources(program, state, list(inputs.values()), storages)
        initial = {entry: storage.value for entry, storage in storages.items()}
        arguments = [interpreter.tracer.define(node.meta["val"], s) for node, s in sources]
        returned = interpreter.run(program.graph_module, arguments)
        tensors = returned[-len(program.graph_signature.user_outputs) :]
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            _report(interpreter.problems)
        results = [interpreter.tracer.value(tensor) for tensor in tensors]
        if kind != "split":
            results = [ops.reshape(results[0], ())]

    roots, written = list(results), []
    for entry, storage in storages.items():
        if storage.value is not initial[entry]:
            written.append(entry.name)
            roots.append(ops.write(entry.name, storage.value))
            roots[-1].location = storage.value.location
    body = reachable([*roots, *inputs.values()])
    _report(interpreter.problems + _problems_in(body))
    draws = any(value.form.startswith(("random", "dropout")) for value in body)
    return (
        Entry(entry_name, kind, inputs, signature.wrt, body, results),
        Traced([(result.shape, result.dtype) for result in results], written, draws),
    )


def _sources(
    program: ExportedProgram,
    state: ModelState,
    inputs: Sequence[Value],
    storages: dict[StateTensor, Storage],
) -> list[tuple[Node, Storage]]:
    """The storage behind each placeholder. Tied tensors share one, which goes in `storages`."""
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    remaining = iter(inputs)
    sources = []
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        target = spec.target or ""
        if spec.kind == InputKind.USER_INPUT:
            sources.append((node, Storage(next(remaining), "an input")))
            continue
        if spec.kind == InputKind.CONSTANT_TENSOR:
            tensor = program.constants[target]
            assert isinstance(tensor, Tensor)
            if all("lift_fresh" in str(user.target) for user in node.users):
                sources.append((node, Storage(_literal(tensor))))
                continue
            entry = state.adopt(model_name(target), tensor)
        elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            entry = state.named(model_name(target))
        else:
            raise BerthError(f"the model uses {node.name}, which is not a tensor")
        if entry not in storages:
            value = ops.read(entry.name, entry.spec.shape, entry.spec.dtype)
            value.differentiable = entry.is_parameter and entry.spec.dtype.is_floating_point
            storages[entry] = Storage(value, "a parameter" if entry.is_parameter else None)
        sources.append((node, storages[entry]))
    return sources


def _literal(tensor: Tensor) -> Value:
    # On the meta device a literal has no values, but then the model is only planned.
    return ops.full(tensor.shape, 1, tensor.dtype) if tensor.is_meta else ops.constant(tensor)


def _declare(entry: StateTensor, groups: Mapping[str, int]) -> str:
    attributes = []
    if entry.aliases:
        attributes.append(f"aliases = [{', '.join(map(quote, entry.aliases))}]")
    if groups.get(entry.name):
        attributes.append(f"group = {groups[entry.name]}")
    head = f"graph.buffer @{quote(entry.name)}"
    if entry.is_parameter:
        training = "trainable" if entry.name in groups else "frozen"
        head = f"graph.parameter @{quote(entry.name)} {training}"
    tail = f" {{{', '.join(attributes)}}}" if attributes else ""
    return f"{head} : {tensor_type(entry.spec.shape, entry.spec.dtype)}{tail}"


def _problems_in(body: Sequence[Value]) -> list[tuple[Location, str]]:
    problems = [(value.location or Location(), value.problem) for value in body if value.problem]
    first_of_type: dict[torch.dtype, Location] = {}
    for value in body:
        if value.dtype not in ELEMENT_TYPES:
            first_of_type.setdefault(value.dtype, value.location or Location())
    supported = ", ".join(map(str, ELEMENT_TYPES))
    return problems + [
        (location, f"the type {dtype} (Berth has {supported})")
        for dtype, location in first_of_type.items()
    ]


def _report(problems: Sequence[tuple[Location, str]]) -> None:
    """Raises one error for all problems, with a line for each problem and source line."""
    places: dict[tuple[str, int, str], dict[Location, None]] = defaultdict(dict)
    for location, problem in problems:
        places[location.file, location.line, problem][location] = None
    lines = []
    for (_, _, problem), (first, *others) in places.items():
        more = f", and in {len(others)} more modules" if others else ""
        lines.append(f"  {first}: {problem}{more}")
    if lines:
        raise BerthError("\n".join(["the model uses what Berth does not support:", *lines]))
