"""Runs the model's part of a `transformers.Trainer`'s steps from a plan. The loop stays the
trainer's, and so do clipping, the optimizer, logs and checkpoints: a step adds to `.grad`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from .._capture.holders import Unwatched
from .._driver import Options
from .._errors import BerthError
from .._memory import Memory
from .._runtime.scratch import space_named
from .._spelling import checks_keywords
from .._step.ranks import copy_from_first_rank
from .._weights.files import FilePath
from .bounds import Bounds, keeping_random_state
from .optimizer_memory import optimizer_bytes
from .output_layer import leave_chunking_to_the_plan
from .programs import Job, Programs
from .script import SCALE, Script
from .settings import require_supported
from .wrappers import Wrappers

_ITEMS = "num_items_in_batch"


@checks_keywords
def attach(
    trainer: Any,
    *,
    budget: int | str | None = None,
    offload: FilePath | None = None,
    threads: int | None = None,
    arch: str | None = None,
) -> "Attachment":
    """Makes a trainer of transformers or TRL compute its losses and gradients from a plan.

    It is compiled at the first step, for the largest batch of the data set. The options are those
    of `compile`, and `budget` covers the optimizer and evaluation too.
    """
    require_supported(trainer)
    if isinstance(getattr(vars(trainer).get("training_step"), "__self__", None), Attachment):
        raise BerthError("Berth is already attached to this trainer")
    leave_chunking_to_the_plan()
    if budget is None and _saves_memory(trainer):
        budget = "lean"
    precision = "tf32" if trainer.args.tf32 and trainer.args.device.type == "cuda" else None
    options = Options("none", budget, "cpu", threads, arch, precision, offload=space_named(offload))
    return Attachment(trainer, options)


def _saves_memory(trainer: Any) -> bool:
    """Whether it would recompute. TRL always does, in its output layer."""
    is_trls = any(base.__module__.startswith("trl.") for base in type(trainer).__mro__)
    return is_trls or trainer.args.activation_checkpointing or _checkpoints(trainer.model)


class _PlannedError(Exception):
    """Ends a call that was made only to plan for it."""


class _Proxy:
    """For a model that the trainer calls directly."""

    def __init__(self, model: nn.Module, call: Callable[[Mapping[str, Any]], Any]) -> None:
        self._model, self._call = model, call

    def __call__(self, **inputs: Any) -> Any:
        return self._call(inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


class Attachment(Unwatched):
    """What `berth.attach` returns."""

    def __init__(self, trainer: Any, options: Options) -> None:
        self._trainer = trainer
        self._programs = Programs(options, is_quiet=not trainer.is_world_process_zero())
        self._own = {
            name: getattr(trainer, name)
            for name in ("training_step", "prediction_step", "compute_loss")
        }
        self._model: nn.Module | None = None
        self._optimizer: Optimizer | None = None
        self._is_planning_ahead = False
        self._optimizer_bytes = cache(optimizer_bytes)
        trainer.training_step, trainer.prediction_step = self._training_step, self._prediction_step
        # The wrapper for several ranks would hold a second copy of the gradients.
        accelerator = trainer.accelerator
        accelerator.prepare_model = partial(accelerator.prepare_model, evaluation_mode=True)

    @property
    def memory(self) -> Memory | None:
        """The latest plan for training; None before the first step."""
        return self._programs.memory_of("train")

    # Training

    def _training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> Any:
        trainer = self._trainer
        is_first = self._start_if_new()
        scale = self._scale_for(model, inputs, num_items_in_batch)
        if is_first:
            self._plan_evaluation()
        with mock.patch.object(trainer, "compute_loss", partial(self._train, scale)):
            loss = self._own["training_step"](model, inputs, num_items_in_batch)
        if trainer.accelerator.num_processes > 1 and trainer.accelerator.sync_gradients:
            _average_gradients(trainer.model)
        return loss

    def _start_if_new(self) -> bool:
        trainer = self._trainer
        optimizer = Wrappers(trainer.optimizer).optimizer
        if trainer.model is self._model and optimizer is self._optimizer:
            return False
        require_supported(trainer)
        self._model, self._optimizer = trainer.model, optimizer
        self._programs.forget()
        self._optimizer_bytes.cache_clear()
        if trainer.accelerator.num_processes > 1 and dist.group.WORLD:
            copy_from_first_rank(trainer.model, dist.group.WORLD, trainer.args.device)
        return True

    def _scale_for(self, model: nn.Module, inputs: Any, items: Any) -> Tensor:
        """What the trainer will multiply the loss by. Asking it spares a copy of its rules."""
        trainer = self._trainer
        base: Any = next(x for x in type(trainer).__mro__ if x.__module__ == "transformers.trainer")
        one = torch.ones((), device=trainer.args.device, requires_grad=True)
        with mock.patch.object(trainer, "compute_loss", lambda *_, **__: one * 1):
            base.training_step(trainer, model, inputs, items)
        assert one.grad is not None
        return one.grad

    def _train(
        self,
        scale: Tensor,
        model: nn.Module,
        inputs: Any,
        return_outputs: bool = False,
        **more: Any,
    ) -> Tensor:
        def check_scale(gradient: Tensor) -> None:
            if not torch.allclose(gradient.float(), scale, rtol=torch.finfo(gradient.dtype).eps):
                raise _unlike_the_base("differentiates something else than the loss")

        if return_outputs:
            raise _unlike_the_base("asks compute_loss for the model's outputs")
        job = self._job("train", "the training step", self._compute_loss, _all, trains=True)
        loss: Tensor = self._programs.run(job, {**_joined(inputs, more), SCALE: scale})
        loss.requires_grad_().register_hook(check_scale)
        return loss * 1

    def _compute_loss(self, inputs: dict[str, Any], **options: Any) -> Any:
        options |= {_ITEMS: inputs.pop(_ITEMS)} if _ITEMS in inputs else {}
        with mock.patch.object(self._trainer, "compute_loss", self._own["compute_loss"]):
            return self._own["compute_loss"](self._trainer.model, inputs, **options)

    # Evaluation

    def _prediction_step(
        self, model: nn.Module, inputs: Any, prediction_loss_only: bool, *args: Any, **kwargs: Any
    ) -> Any:
        def compute_loss(
            _model: Any, inputs: Any, return_outputs: bool = False, **more: Any
        ) -> Any:
            function = partial(self._compute_loss, return_outputs=return_outputs)
            wanted = _first if return_outputs and prediction_loss_only else _all
            key = "evaluate", return_outputs, prediction_loss_only
            return self._forward(
                self._job(key, "evaluation", function, wanted), _joined(inputs, more)
            )

        def call(inputs: Mapping[str, Any]) -> Any:
            return self._forward(self._job("predict", "prediction", self._call_model, _all), inputs)

        if getattr(self._trainer.args, "predict_with_generate", False) and not prediction_loss_only:
            self._programs.unload()  # Generation is eager's, and has the arena's room.
        with mock.patch.object(self._trainer, "compute_loss", compute_loss):
            step = self._own["prediction_step"]
            return step(_Proxy(model, call), inputs, prediction_loss_only, *args, **kwargs)

    def _call_model(self, inputs: dict[str, Any]) -> Any:
        return self._trainer.model(**inputs)

    def _forward(self, job: Job, inputs: Mapping[str, Any]) -> Any:
        if self._is_planning_ahead:
            self._programs.prepare(job, inputs)
            raise _PlannedError
        return self._programs.run(job, inputs)

    def _plan_evaluation(self) -> None:
        """So that a budget which is too small for it is refused before any training."""
        trainer, args = self._trainer, self._trainer.args
        datasets = trainer.eval_dataset
        if args.eval_strategy == "no" or getattr(args, "predict_with_generate", False):
            return
        name = next(iter(datasets)) if isinstance(datasets, dict) else None
        is_loss_only = trainer.compute_metrics is None or args.prediction_loss_only
        with keeping_random_state():
            loader = trainer.callback_handler.eval_dataloader = trainer.get_eval_dataloader(name)
            sample = next(iter(loader.dataset))
            batch = loader.collate_fn([sample] * args.eval_batch_size)
        trainer.model.eval()
        try:
            with suppress(_PlannedError), mock.patch.object(self, "_is_planning_ahead", True):
                self._prediction_step(trainer.model, batch, is_loss_only)
        finally:
            trainer.model.train()

    # Plans

    def _job(
        self,
        key: Any,
        title: str,
        function: Callable[[dict[str, Any]], Any],
        wanted: Callable[[Any], Any],
        *,
        trains: bool = False,
    ) -> Job:
        trainer, args = self._trainer, self._trainer.args

        def script() -> Script:
            found = {name: x for name, x in vars(trainer).items() if isinstance(x, nn.Module)}
            models = {"model": trainer.model}
            models |= {name: x for name, x in found.items() if x is not trainer.model}
            for model in filter(_checkpoints, models.values()):
                model.activation_checkpointing_disable()
            return Script(function, wanted, trains, trainer, models)

        def bounds() -> Bounds:
            handler = trainer.callback_handler
            loader = handler.train_dataloader if trains else handler.eval_dataloader
            rows = args.train_batch_size if trains else args.eval_batch_size
            return Bounds(loader, rows, getattr(args, "max_length", None))

        def reserve() -> int:
            return self._optimizer_bytes(self._optimizer) if self._optimizer else 0

        return Job(key, title, script, bounds, reserve)


def _joined(inputs: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    if others := options.keys() - {_ITEMS}:
        raise _unlike_the_base(f"passes {', '.join(sorted(others))} to compute_loss")
    return {**inputs, **options}


def _all(results: Any) -> Any:
    return results


def _first(results: Any) -> Any:
    return results[0]


def _unlike_the_base(difference: str) -> BerthError:
    return BerthError(
        f"the trainer's own step {difference}, which a plan cannot follow; do that in compute_loss"
    )


def _checkpoints(model: nn.Module) -> bool:
    return bool(getattr(model, "is_activation_checkpointing", False))


def _average_gradients(model: nn.Module) -> None:
    gradients = [x.grad for x in model.parameters() if x.grad is not None]
    for sum_of_one in [dist.all_reduce(x, async_op=True) for x in gradients]:
        sum_of_one.wait()
    torch._foreach_div_(gradients, dist.get_world_size())
