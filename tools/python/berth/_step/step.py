"""A compiled training step."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .._driver import Options
from .._errors import BerthError
from .._lowering import Imported
from .._memory import Memory
from .._runtime.instance import Instance
from .._state.checkpoint import Checkpoints
from .._state.loss_scale import LossScale
from .._state.updates import Update, Updates, checked_clip_norm, checked_weight
from .._trainers.wrappers import Wrappers
from .._weights.files import FilePath
from . import calls
from .compiled import Compiled
from .ranks import Reducer
from .shards import Gatherer
from .signals import deferring_signals

_REPORTS = {"grad_norm": torch.float32, "mean_loss": torch.float32, "skipped": torch.bool}
"""What an update tells, as outputs named `optimizer.NAME`."""
_CLIP_NORM = "optimizer.clip_norm"
_DEFAULT_WEIGHT = -1.0


class Step(Compiled):
    """What `berth.compile` returns. Call it as the model would be called."""

    def __init__(
        self,
        instance: Instance,
        imported: Imported,
        memory: Memory,
        updates: Updates,
        options: Options,
        reducer: Reducer | None,
        wrappers: Wrappers,
        scale: LossScale,
    ) -> None:
        super().__init__(instance, imported, memory)
        self._wrappers, self._scale = wrappers, scale
        self._updates, self._accumulate, self._reducer = updates, options.accumulate, reducer
        self._updated = list(filter(instance.has, updates.groups if updates.optimizer else ()))
        self._settings = {} if options.clip_norm is None else {_CLIP_NORM: options.clip_norm}
        self._checkpoints = Checkpoints(instance, self._state, updates, self._settings, scale)
        self._gatherer = Gatherer(instance, self._lock)
        if options.shard:
            self._gatherer.serve(self._state.model, updates.optimizer)
        self._weight: float | None = None
        self._reports: dict[str, Tensor] = {}
        self._metrics: dict[str, Tensor] = {}

    @property
    def metrics(self) -> dict[str, Tensor]:
        """The scalars that the model returned beside its loss, in the latest call or evaluation."""
        return self._metrics

    @property
    def clip_norm(self) -> float | None:
        """The threshold on the gradients' norm. It can be changed between calls."""
        return self._settings.get(_CLIP_NORM)

    @clip_norm.setter
    def clip_norm(self, value: float) -> None:
        if self.clip_norm is None:
            raise BerthError("the step does not clip; compile it with clip_norm")
        self._settings[_CLIP_NORM] = checked_clip_norm(value)

    @property
    def call_weight(self) -> float | None:
        """What later calls count for in the mean over calls and ranks.

        With None, that is what the loss divides its sum over samples by.
        """
        return self._weight

    @call_weight.setter
    def call_weight(self, value: float | None) -> None:
        if not self._instance.has("optimizer.call_weight"):
            raise BerthError("a weight needs a step with accumulate above 1, or with several ranks")
        self._weight = None if value is None else checked_weight(value)

    @property
    def pending(self) -> int:
        """How many calls have accumulated since the last update."""
        with self._lock:
            return self._instance.pending()

    @property
    def grad_norm(self) -> Tensor | None:
        """The latest update's norm before clipping; None without clip_norm or skip_nonfinite."""
        return self._reports.get("grad_norm")

    @property
    def mean_loss(self) -> Tensor | None:
        """The latest update's weighted mean loss over calls and ranks; None without either."""
        return self._reports.get("mean_loss")

    @property
    def skipped(self) -> bool:
        """Whether the latest update was skipped, since its gradients were not finite."""
        return bool(self._reports.get("skipped", False))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tensor:
        """Runs forward, backward and, if the call ends a group, the update. Returns the loss."""
        if not torch.is_grad_enabled():
            raise BerthError(
                "a step trains, and so cannot run under no_grad or inference_mode; for the loss "
                "alone, compile with evaluate=True and call step.evaluate"
            )
        with self._lock:
            call = self._select("train", args, kwargs)
            entry, numbers = f"train{call.suffix}", {}
            state = self._state.current()
            effects = self._entries[entry].guard.check(call.sizes)
            if self._instance.has("optimizer.call_weight"):
                weight = _DEFAULT_WEIGHT if self._weight is None else self._weight
                numbers["optimizer.call_weight"] = weight
            with torch.inference_mode(False), torch.no_grad(), self._updating():
                if self._instance.pending() + 1 < self._accumulate:
                    loss = self._loss_from(
                        self._run(entry, effects, call, state, self._scale.for_backward(), numbers)
                    )
                else:
                    update, written = self._prepare_update(state)
                    numbers |= update.numbers
                    loss = self._loss_from(self._run(entry, effects, call, state, written, numbers))
                    self._finish_update(update)
        if self._accumulate > 1 and self._wrappers.end_group() and self.pending:
            self.update()
        return loss

    def update(self) -> bool:
        """Updates now, from a short group. Says whether any rank had a call pending."""
        with self._lock, torch.inference_mode(False), torch.no_grad():
            if not self._reducer and not self._instance.pending():
                return False
            state = self._state.current()
            with self._updating():
                update, written = self._prepare_update(state)
                tensors = calls.gather(self._instance, "update", state, {}, draws=False)
                calls.run(self._instance, "update", tensors, written, update.numbers)
                if self._instance.has_updated():
                    self._finish_update(update)
            return self._instance.has_updated()

    def evaluate(self, /, *args: Any, **kwargs: Any) -> Tensor:
        """The loss of the model in eval mode, whichever mode it is in now. Nothing is saved."""
        if "evaluate" not in self._entries:
            raise BerthError("the step cannot evaluate; compile it with evaluate=True")
        return self._loss_from(self._forward("evaluate", args, kwargs))

    def predict(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the model returns in eval mode, for inputs like the example given as `predict`."""
        if "predict" not in self._entries:
            raise BerthError("the step cannot predict; compile it with predict=example")
        return self._forward("predict", args, kwargs)

    def gather(self) -> None:
        """With `shard`, gives the model and the optimizer whole tensors, until the next call.

        Every rank must call it. So does each `state_dict` and `load_state_dict` of theirs.
        """
        self._gatherer()

    def save(
        self, path: FilePath, *, metadata: Mapping[str, str] | None = None, frozen: bool = False
    ) -> None:
        """Writes a checkpoint: weights, buffers, the optimizer's state and the random state.

        Args:
            path: A safetensors file, which is replaced whole or not at all.
            metadata: Text that `load` returns, such as a position in the data.
            frozen: Also writes the frozen weights, and not only their checksums.
        """
        with self._lock, torch.inference_mode(False), torch.no_grad(), self._gatherer.resting():
            self._checkpoints.save(path, metadata or {}, frozen=frozen)

    def load(
        self,
        path: FilePath,
        *,
        weights_only: bool = False,
        mmap: bool = False,
        ignore_extra: bool = False,
    ) -> dict[str, str]:
        """Resumes from a checkpoint, or loads the weights of any other file. Returns its metadata.

        Args:
            path: A safetensors file, Hugging Face's index of shards, or a folder with either.
            weights_only: Takes only the parameters and buffers of a checkpoint.
            mmap: Makes frozen weights views of the file, instead of copying them.
            ignore_extra: Lets a file of weights hold tensors that the model lacks.
        """
        with self._lock, torch.inference_mode(False), torch.no_grad(), self._gatherer.resting():
            return self._checkpoints.load(
                path, weights_only=weights_only, mmap=mmap, ignore_extra=ignore_extra
            )

    @contextmanager
    def _updating(self) -> Iterator[None]:
        # Ranks finish their calls, so that they stay in step.
        signals = deferring_signals(None if self._reducer else self._instance)
        with signals, self._reducer.attending() if self._reducer else nullcontext():
            yield

    def _prepare_update(self, state: Mapping[str, Tensor]) -> tuple[Update, dict[str, Tensor]]:
        """Also returns all the tensors that the update writes."""
        has = self._instance.has
        update = self._updates.prepare_step(state, self._instance)
        for key, dtype in _REPORTS.items():
            if has(name := f"optimizer.{key}"):
                update.tensors[name] = torch.zeros((), dtype=dtype, device=self._instance.device)
        update.tensors |= self._scale.tensors()
        update.numbers |= self._settings | self._scale.numbers()
        weights = map(state.__getitem__, self._updated)
        return update, update.tensors | dict(zip(self._updated, weights, strict=True))

    def _finish_update(self, update: Update) -> None:
        names = {key: f"optimizer.{key}" for key in _REPORTS}
        self._reports = {k: update.tensors[n] for k, n in names.items() if n in update.tensors}
        for action in update.even_if_skipped + ([] if self.skipped else update.on_success):
            action()
        self._scale.take_over(update.tensors, update.numbers)
        self._wrappers.count_step(skipped=self.skipped)

    def _forward(self, stem: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._lock:
            call = self._select(stem, args, kwargs)
            state = self._state.current(allow_hooks=True)
            effects = self._entries[stem + call.suffix].guard.check(call.sizes)
            with torch.inference_mode(False), torch.no_grad(), deferring_signals(self._instance):
                return self._run(stem + call.suffix, effects, call, state, {}, {})

    def _loss_from(self, results: tuple[Tensor, dict[str, Tensor]]) -> Tensor:
        loss, self._metrics = results
        return loss
