"""The public functions."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from . import _driver
from ._errors import BerthError
from ._inputs import Inputs, split_inputs
from ._lowering import Imported
from ._lowering.ir import without_folders
from ._memory import Memory
from ._outputs import Outputs
from ._runtime.instance import Instance
from ._runtime.overlaps import Overlaps
from ._runtime.scratch import Scratch, space_named
from ._shapes import Signatures
from ._spelling import checks_keywords
from ._state.loss_scale import LossScale, checked_scaler
from ._state.model import ModelState
from ._state.updates import checked_clip_norm, kind_of, updates_for
from ._step.function import Function
from ._step.ranks import DataParallel, Reducer, copy_from_first_rank, group_of, is_parallel
from ._step.step import Step
from ._trainers.wrappers import Wrappers
from ._weights.exported import ExportedWeights
from ._weights.files import FilePath
from ._weights.fresh import initialize_what_files_lack

Target = Literal["cpu", "cuda"]
Precision = Literal["f32", "tf32", "bf16", "f16"]

_OWN_NAMES = {"format": "pt", "berth.exported": ""}
"""Metadata that keeps a file from being read by a library's layout."""


@checks_keywords
def compile(
    model: nn.Module,
    inputs: Inputs,
    *,
    optimizer: Optimizer | None = None,
    evaluate: bool = False,
    predict: Inputs | None = None,
    clip_norm: float | None = None,
    accumulate: int = 1,
    skip_nonfinite: bool = False,
    scaler: GradScaler | None = None,
    data_parallel: DataParallel = None,
    shard: bool = False,
    offload: FilePath | None = None,
    dynamic: bool = False,
    shapes: Iterable[Inputs] | None = None,
    budget: int | str | None = None,
    target: Target | None = None,
    threads: int | None = None,
    arch: str | None = None,
    precision: Precision | None = None,
) -> Step:
    """Compiles a training step of `model`, for inputs of the shapes and types of `inputs`.

    Args:
        model: Returns a scalar loss, a tuple that starts with one, or an output that has `loss`.
            `requires_grad` says what trains.
        inputs: A tuple of arguments, or a dict of keyword arguments. Any that are not tensors
            become constants.
        optimizer: SGD, Adam, AdamW or bitsandbytes' AdamW8bit, perhaps as Accelerate or Lightning
            wraps it. Without one, a step adds to `.grad` as `backward()` would.
        evaluate: Also compiles `step.evaluate`: the loss in eval mode, with nothing saved.
        predict: An example of inputs for `step.predict`, which returns the outputs in eval mode.
        clip_norm: Scales the gradients down until their joint norm is at most this.
        accumulate: Updates once for this many calls, from the weighted mean of their gradients.
        skip_nonfinite: Skips an update whose gradients are infinite or NaN.
        scaler: Scales the loss for float16 and, with an optimizer, is updated by the step. By
            default it is that of the optimizer's wrapper, or a new one if `precision` is "f16".
        data_parallel: Whether to average gradients over the ranks of `torch.distributed`, or the
            process group to do it over. By default it is done if there are several ranks.
        shard: Divides weights, gradients and the optimizer's state among those ranks.
        offload: Where tensors may wait if `budget` has no room for them: "host" for a GPU, or a
            folder. The step then runs where the inputs are, and the model may be on `meta`.
        dynamic: Makes `inputs` the largest: any axis that the model lets vary may be smaller.
        shapes: More examples like `inputs`, of other sizes. A call runs the plan that it matches.
        budget: A bound on `memory.total_bytes`: a number of bytes, a size like "2GiB", "lean"
            for what saves much memory in little time, or "min" for the smallest plan found.
        target: By default, the model's device.
        threads: For the CPU target; by default `torch.get_num_threads()`.
        arch: The architecture to plan and build for; by default that of the model's device.
        precision: To what the factors of f32 products are rounded: "bf16" or "f16", as autocast
            would, or "tf32", on a GPU only. By default each op has the type that the model gives.
    """
    wrappers = Wrappers(optimizer, accumulate)
    optimizer, roams = wrappers.optimizer, bool(shard) or offload is not None
    state, signatures = ModelState(model, roams=roams), Signatures(inputs, shapes, dynamic=dynamic)
    device = device_to_run_on(state, signatures, target)
    if roams:
        _refuse_shared_memory(state, optimizer)
        initialize_what_files_lack(model)
    if _divides_tensors(optimizer, shard):
        state.make_contiguous()
    arch = arch or arch_of(device)
    options = _driver.Options(kind_of(optimizer), budget, device.type, threads, arch, precision)
    options = _with_update_options(options, clip_norm, accumulate, skip_nonfinite, data_parallel)
    scaler = _scaler_for(scaler, wrappers, precision, device)
    options = _with_scale_and_spaces(options, scaler, offload, shard, data_parallel)
    group = group_of(data_parallel)
    imported = Imported(state, signatures).add_training(
        evaluate=evaluate, predict=_predicted(predict, dynamic)
    )
    updates = updates_for(state, optimizer)
    ir = imported.ir(updates.groups)
    state.current()  # Refuse what cannot be bound before the time goes into a build.
    library, memory = _driver.build(ir, options)
    imported.accept(memory, updates.groups)
    scratch = Scratch(options.offload, device) if options.offload else None
    instance = load(library, device, scratch, group.rank() if group and shard else None)
    reducer = None
    if group is not None:
        copy_from_first_rank(model, group, device)
        reducer = Reducer(instance, group)
    instance.settle(state.current())
    scale = LossScale(scaler, device, adapts=optimizer is not None)
    return Step(instance, imported, memory, updates, options, reducer, wrappers, scale)


@checks_keywords
def function(
    model: nn.Module,
    inputs: Inputs,
    *,
    dynamic: bool = False,
    shapes: Iterable[Inputs] | None = None,
    budget: int | str | None = None,
    target: Target | None = None,
    threads: int | None = None,
    arch: str | None = None,
    precision: Precision | None = None,
) -> Function:
    """Compiles the forward and backward of `model` apart, for use under `torch.autograd`.

    The model returns any tensors, perhaps in tuples, lists and dicts. An input gets a gradient if
    its example requires one. The options are those of `compile`.
    """
    state = ModelState(model)
    signatures = Signatures(inputs, shapes, gradients=True, dynamic=dynamic)
    device = device_to_run_on(state, signatures, target)
    imported = Imported(state, signatures).add("function", "split", Outputs)
    groups = updates_for(state, None).groups
    ir = imported.ir(groups)
    state.current(allow_hooks=True)
    arch = arch or arch_of(device)
    options = _driver.Options("none", budget, device.type, threads, arch, precision)
    library, memory = _driver.build(ir, options)
    imported.accept(memory, groups)
    return Function(Instance(library, device), imported, memory)


def _divides_tensors(optimizer: Optimizer | None, shard: bool) -> bool:
    return shard or kind_of(optimizer) == "adamw8bit"


def _predicted(example: Inputs | None, dynamic: bool) -> Signatures | None:
    try:
        return None if example is None else Signatures(example, dynamic=dynamic)
    except BerthError as error:
        raise BerthError(f"predict: {error}") from None


def _with_update_options(
    options: _driver.Options,
    clip_norm: float | None,
    accumulate: int,
    skip_nonfinite: bool,
    data_parallel: DataParallel,
) -> _driver.Options:
    if type(accumulate) is not int or accumulate < 1:
        raise BerthError(f"accumulate is {accumulate!r}, but must be a positive integer")
    return replace(
        options,
        clip_norm=None if clip_norm is None else checked_clip_norm(clip_norm),
        accumulate=accumulate,
        skip_nonfinite=bool(skip_nonfinite),
        data_parallel=is_parallel(data_parallel),
    )


def _refuse_shared_memory(state: ModelState, optimizer: Optimizer | None) -> None:
    """A call would not notice, since tensors that move are parted."""
    tensors = {x.name: x.get() for x in state.tensors if not x.get().is_meta}
    updated = updates_for(state, optimizer).groups if optimizer else ()
    Overlaps().refuse(tensors, list(map(Tensor.data_ptr, tensors.values())), updated)


def _scaler_for(
    given: GradScaler | None, wrappers: Wrappers, precision: str | None, device: torch.device
) -> GradScaler | None:
    if given or wrappers.scaler or precision != "f16" or wrappers.optimizer is None:
        return checked_scaler(given or wrappers.scaler)
    return GradScaler("cuda" if device.type == "cuda" else "cpu")


def _with_scale_and_spaces(
    options: _driver.Options,
    scaler: GradScaler | None,
    offload: FilePath | None,
    shard: bool,
    data_parallel: DataParallel,
) -> _driver.Options:
    group = group_of(data_parallel) if shard else None
    if shard and group is None:
        raise BerthError("shard needs several ranks; call torch.distributed.init_process_group")
    return replace(
        options,
        loss_scale=1 if scaler else "none",  # The scaler's own takes its place.
        offload=space_named(offload),
        shard=group.size() if group else None,
    )


def load(
    library: Path, device: torch.device, scratch: Scratch | None = None, rank: int | None = None
) -> Instance:
    return Instance(library, device, scratch, rank)


def arch_of(device: torch.device) -> str | None:
    """A plan for a GPU depends on which it is."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return None
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


def device_to_run_on(
    state: ModelState, signatures: Signatures, target: Target | None
) -> torch.device:
    device = state.device_with(signatures)
    if device.type not in ("cpu", "cuda") or target not in (None, device.type):
        raise BerthError(
            f"a step runs where the model is, and it is on {device}; "
            f"move it to {target or 'cpu or cuda'}, or use berth.plan, which runs nothing"
        )
    return device


@checks_keywords
def plan(
    model: nn.Module,
    inputs: Inputs,
    *,
    optimizer: Optimizer | None = None,
    evaluate: bool = False,
    predict: Inputs | None = None,
    clip_norm: float | None = None,
    accumulate: int = 1,
    skip_nonfinite: bool = False,
    scaler: GradScaler | None = None,
    data_parallel: DataParallel = None,
    shard: bool = False,
    offload: FilePath | None = None,
    dynamic: bool = False,
    shapes: Iterable[Inputs] | None = None,
    budget: int | str | None = None,
    target: Target | None = None,
    threads: int | None = None,
    arch: str | None = None,
    precision: Precision | None = None,
) -> Memory:
    """The memory that `compile` would plan. Builds nothing, and takes models on `meta` too."""
    wrappers = Wrappers(optimizer, accumulate)
    optimizer, roams = wrappers.optimizer, bool(shard) or offload is not None
    state, signatures = ModelState(model, roams=roams), Signatures(inputs, shapes, dynamic=dynamic)
    device = state.device_with(signatures)
    if _divides_tensors(optimizer, shard):
        state.make_contiguous(only_on_paper=True)
    target = target or ("cuda" if device.type == "cuda" else "cpu")
    arch = arch or (arch_of(device) if target == "cuda" else None)
    options = _driver.Options(kind_of(optimizer), budget, target, threads, arch, precision)
    options = _with_update_options(options, clip_norm, accumulate, skip_nonfinite, data_parallel)
    scaler = _scaler_for(scaler, wrappers, precision, device)
    options = _with_scale_and_spaces(options, scaler, offload, shard, data_parallel)
    imported = Imported(state, signatures).add_training(
        evaluate=evaluate, predict=_predicted(predict, dynamic)
    )
    groups = updates_for(state, optimizer).groups
    memory = _driver.plan(imported.ir(groups), options)
    imported.accept(memory, groups)
    return memory


@checks_keywords
def export(
    model: nn.Module,
    inputs: Inputs,
    directory: str | os.PathLike[str],
    *,
    optimizer: Optimizer | None = None,
    evaluate: bool = False,
    predict: Inputs | None = None,
    dynamic: bool = False,
    shapes: Iterable[Inputs] | None = None,
    weights: bool = True,
) -> None:
    """Writes model.mlir, weights.safetensors and inputs.safetensors, for the `berth` command.

    With `optimizer`, the parameters that it holds train, in its groups. Its rule, hyperparameters
    and state are not exported. The program also loads the files of transformers and PEFT, and
    carries the values that those lack; `weights=False` leaves weights.safetensors out.
    """
    state = ModelState(model, in_place=False)
    signatures = Signatures(inputs, shapes, dynamic=dynamic)
    if state.device_with(signatures).type == "meta":
        raise BerthError("a model on the meta device has no weights to export")
    imported = Imported(state, signatures, keeps=False).add_training(
        evaluate=evaluate, predict=_predicted(predict, dynamic)
    )
    groups = updates_for(state, Wrappers(optimizer).optimizer).groups
    ir = imported.ir(groups)
    if groups:  # Otherwise the driver's --train is to choose them.
        options = _driver.Options("none", None, "cpu", 1, None)
        imported.accept(_driver.plan(ir, options), groups)
    exported = ExportedWeights(state)
    folder = Path(directory)
    if not weights and (folder / "weights.safetensors").exists():
        raise BerthError(f"'{folder}' has the weights.safetensors of an earlier export; remove it")
    if not weights:
        exported.require_enough()
    ir = imported.ir(groups, initializers=exported.initializers, attributes=exported.attributes())
    examples, _ = signatures.first.bind(*split_inputs(inputs))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as staging:  # A failure leaves no partial files.
            Path(staging, "model.mlir").write_text(without_folders(ir))
            if weights:
                tensors = {entry.name: entry.get() for entry in state.tensors}
                _save(tensors, Path(staging, "weights.safetensors"), _OWN_NAMES)
            _save(examples, Path(staging, "inputs.safetensors"))
            for file in list(Path(staging).iterdir()):
                file.replace(folder / file.name)
    except (OSError, SafetensorError) as error:
        raise BerthError(f"cannot export to {folder}: {error}") from error


def _save(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    storages: set[int] = set()
    separate = {}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        copy = storage in storages or not tensor.is_contiguous()
        separate[name] = tensor.clone(memory_format=torch.contiguous_format) if copy else tensor
        storages.add(storage)
    save_file(separate, path, metadata)
