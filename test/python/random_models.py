"""Python models that mix gradient modes, containers, hooks, state and aliasing at random."""

import random
import sys
from dataclasses import dataclass, field
from textwrap import indent
from types import ModuleType

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

import berth
from model_features import NUMBERS, STATEMENTS, WEIGHTS

STEPS = 4

_SOURCE = """from model_prelude import *
OUTSIDE = []
{top}
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = weight()
{init}
    def forward(self, x):
        v0 = x * self.shared
{forward}
        return {loss}
"""


@dataclass
class Script:
    """A model's source, and what its user does."""

    source: str = ""
    changes: dict = field(default_factory=dict)
    """By the step that they come before."""
    mode: str = "gradients"
    eager_step: int | None = None
    """One that the user takes without Berth."""
    may_refuse: bool = False

    def __str__(self):
        return f"{self.source}\n{self.changes=}\n{self.mode=}, {self.eager_step=}"


class _Writer:
    def __init__(self, seed):
        self.draw = random.Random(f"model {seed}")
        self.script = Script(mode=self.draw.choice(["gradients", "update", "update", "function"]))
        self.script.eager_step = self.draw.choice([None, None, 0, 1, 2])
        self.top, self.init, self.count = [], [], 0
        # A refusal ends the comparison, so a model gets at most one cause for it.
        self.risks = self.draw.choice([0, 0, 1])

    def use(self, features):
        """The text for forward of one of them."""
        feature = self.draw.choice([x for x in features if self.risks or not x.may_refuse])
        self.risks -= feature.may_refuse
        self.script.may_refuse |= feature.may_refuse
        self.count += 1
        forward, init, top, change = (text.replace("_N", f"_{self.count}") for text in feature[:4])
        self.top.append(top)
        self.init.append(init)
        if change:
            self.script.changes.setdefault(self.draw.randrange(STEPS), []).append(change)
        for mark, others in (("$w", WEIGHTS), ("$k", NUMBERS)):
            while mark in forward:
                forward = forward.replace(mark, self.use(others), 1)
        return forward

    def write(self):
        lines, count = [], self.draw.randint(2, 7)
        for number in range(1, count + 1):
            text = self.use(self.draw.choice(STATEMENTS))
            names = {"$v": number, "$a": number - 1, "$b": self.draw.randrange(number)}
            for mark, index in names.items():
                text = text.replace(mark, f"v{index}")
            lines += [text, self.draw.choice(["", f"v{number} = v{number}.sin()"])]
        ends = {0, count, self.draw.randrange(count)}
        self.script.source = _SOURCE.format(
            top=_block(self.top, 0),
            init=_block(self.init, 8),
            forward=_block(lines, 8),
            loss=" + ".join(f"(v{end} + x).sin().mean()" for end in sorted(ends)) + " + 4",
        )
        return self.script


def _block(texts, depth):
    return indent("\n".join(filter(None, texts)), " " * depth)


def generate(seed):
    return _Writer(seed).write()


def _seed_all(seed):
    for library in (torch.manual_seed, random.seed, np.random.seed):
        library(seed)


class Trial:
    """Runs a script in a module of its own. After a refusal, it goes on in eager."""

    def __init__(self, script, *, compiled):
        self.script, self.refusal, self.compiled = script, None, None
        self.module = sys.modules["random_model"] = ModuleType("random_model")
        _seed_all(0)
        self.run(f"{script.source}\nmodel = Model()")
        self.model = self.module.model
        self.weights = [*self.model.parameters(), *self.module.OUTSIDE]
        self.optimizer = torch.optim.SGD(self.weights, lr=0.1, momentum=0.5, weight_decay=0.1)
        if compiled:
            self.compiled = self._unless_refused(self._compile)

    def run(self, source):
        exec(compile(source, "<random model>", "exec"), vars(self.module))

    def states(self, scale=1):
        """All that the user can see, after each step. `scale` multiplies the inputs."""
        for number in range(STEPS):
            _seed_all(number + 1)
            self.run("\n".join(self.script.changes.get(number, ())))
            x, loss = self.module.noise(4, 6) * scale, None
            if self.compiled and number != self.script.eager_step:
                loss = self._unless_refused(self._compiled_step, x)
            yield self._state(self._finish(self.model(x)) if loss is None else loss)

    def take_weights(self, state):
        """Each step then starts where eager's did, however training magnifies rounding."""
        for number, weight in enumerate(self.weights):
            if momentum := self.optimizer.state.get(weight):
                weight.data.copy_(state[f"['weights'][{number}][0]"])
                for key, slot in momentum.items():
                    slot.data.copy_(state[f"['weights'][{number}][1][{key!r}]"])

    def _compile(self):
        example = (torch.ones(4, 6),)
        if self.script.mode == "function":
            return berth.function(self.model, example, threads=1)
        optimizer = self.optimizer if self.script.mode == "update" else None
        return berth.compile(self.model, example, optimizer=optimizer, threads=1)

    def _compiled_step(self, x):
        loss = self.compiled(x)
        return loss if self.script.mode == "update" else self._finish(loss)

    def _finish(self, loss):
        if loss.requires_grad:
            loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def _unless_refused(self, action, *arguments):
        try:
            return action(*arguments)
        except berth.BerthError as error:
            self.refusal = self.refusal or str(error)
            return None

    def _state(self, loss):
        own = {
            "loss": loss,
            "weights": [(x, self.optimizer.state.get(x, {})) for x in self.weights],
            "buffers": dict(self.model.named_buffers(remove_duplicate=False)),
            "kept": {k: x for k, x in vars(self.model).items() if k.startswith(_KEPT)},
        }
        leaves = tree_leaves_with_path(own)
        return {keystr(path): _copied(x) for path, x in leaves if not isinstance(x, str)}


_KEPT = ("calls_", "last_", "log_")


def _copied(value):
    return torch.as_tensor(value).detach().double().clone()
