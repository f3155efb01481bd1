"""Grows a random program line by line, running it in eager to learn each value."""

import random
import re
import warnings
from dataclasses import dataclass, replace

import torch

from random_ops import LOSSES, OPERATIONS, WRITES, Unsuitable, is_tame, require
from random_programs import BATCH, LENGTH, Leaf, Line, Program

SIZES = 1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 17, 24, 33, 65


@dataclass(frozen=True)
class Value:
    name: str
    tensor: torch.Tensor

    @property
    def shape(self):
        return tuple(self.tensor.shape)

    @property
    def rank(self):
        return self.tensor.dim()

    def __str__(self):
        return self.name


class Draft(random.Random):
    """What the functions of random_ops.py draw their operands from."""

    def __init__(self, seed, bf16):
        super().__init__(seed)
        self.program = Program(seed, bf16=bf16)
        self.values = []
        self._frozen_share = self.choice([0, 0.3, 0.7])
        self._empty_share = self.choice([0, 0, 0, 0, 0.1])

    def chance(self, probability):
        return self.random() < probability

    def is_clear_of(self, tensor, *kinks):
        margin = 0.25 if self.program.bf16 else 1e-4
        return all(((tensor - kink).abs() > margin).all() for kink in kinks)

    def has_no_ties(self, tensor, axis):
        return self.is_clear_of(tensor.sort(axis).values.diff(dim=axis), 0)

    def size(self):
        return 0 if self.chance(self._empty_share) else self.choice(SIZES)

    def axis(self, value):
        require(value.rank > 0)
        return self.randrange(value.rank)

    def divisor(self, size):
        return self.choice([n for n in range(1, max(size, 1) + 1) if size % n == 0])

    def broadcastable(self, shape):
        shape = shape[self.choice([0, 0, self.randint(0, len(shape))]) :]
        return tuple(1 if self.chance(0.25) else size for size in shape)

    def leaf(self, role, shape, **options):
        require(torch.Size(shape).numel() <= 40_000)
        name = f"w{len(self.program.leaves)}"
        added = replace(self.program, leaves={name: Leaf(role, shape, **options)})
        self.program = replace(self.program, leaves=self.program.leaves | added.leaves)
        return Value(name, added.tensors(torch.float64)[name])

    def indices(self, shape, below):
        return self.leaf("input", shape, below=below)

    def weight(self, shape, depth=1):
        """Now and then one that is in use already."""
        tied = [
            name
            for name, leaf in self.program.leaves.items()
            if leaf.role in ("trained", "frozen") and leaf.shape == shape
        ]
        if tied and self.chance(0.3):
            name = self.choice(tied)
            return Value(name, self.program.tensors(torch.float64)[name])
        role = "frozen" if self.chance(self._frozen_share) else "trained"
        return self.leaf(role, shape, scale=round(max(depth, 1) ** -0.5, 2))

    def optional_weight(self, shape):
        return self.weight(shape) if self.chance(0.5) else None

    def shaped(self, shape):
        known = [value for value in self.values if value.shape == shape]
        if known and self.chance(0.85):
            return self.choice(known)
        return self.weight(shape) if self.chance(0.6) else self.leaf("input", shape)

    def partner(self, shape):
        """A value that broadcasts to `shape`."""
        known = [value for value in self.values if _broadcasts(value.shape, shape)]
        if known and self.chance(0.7):
            return self.choice(known)
        return self.shaped(self.broadcastable(shape))

    def add_input(self):
        shape = tuple(self.size() for _ in range(self.choice([1, 2, 2, 3, 3, 3, 4, 4])))
        self._accept(lines=(Line(f"v{len(self.program.lines)}", f"{self.leaf('input', shape)}"),))

    def add_line(self):
        # Mostly the newest value, so that programs are deep and not only wide.
        operand = self.values[-1] if self.chance(0.7) else self.choice(self.values)
        if self.chance(0.08):
            line = Line(None, self.choice(WRITES)(self, operand))
        else:
            line = Line(f"v{len(self.program.lines)}", self.choice(OPERATIONS)(self, operand))
        self._accept(lines=(line,))

    def add_loss(self, value):
        self._accept(losses=(self.choice(LOSSES)(self, value),))

    def attempt(self, action, *arguments):
        """Leaves the program as it was if eager refuses the change."""
        before = self.program
        try:
            action(*arguments)
        except (Unsuitable, RuntimeError, IndexError, ValueError):
            self.program = before
        return self.program is not before

    def _accept(self, lines=(), losses=()):
        old = self.program
        program = replace(old, lines=old.lines + lines, losses=old.losses + losses)
        tensors = program.tensors(torch.float64)
        for name, leaf in program.leaves.items():
            tensors[name].requires_grad_(leaf.role == "trained")
        found = program.run(tensors)
        results = [found[line.target] for line in program.lines if line.target]
        require(all(map(is_tame, [*results, torch.as_tensor(found["loss"])])))
        require(all(program.leaves[n].role == "buffer" for n, x in tensors.items() if x._version))
        # This fails if a write has spoilt what a derivative needs.
        if roots := [x.sum() for x in results if x.requires_grad]:
            torch.autograd.backward(roots)
        shaped = (replace(x, shape=tuple(found[x.target].shape)) if x.target else x for x in lines)
        self.program = replace(program, lines=(*old.lines, *shaped))
        self.values = [Value(x.target, found[x.target].detach()) for x in program.lines if x.target]


class VaryingDraft(Draft):
    """Keeps only the lines that eager also takes at the sizes of its `calls`."""

    def __init__(self, seed, bf16):
        super().__init__(seed, bf16)
        self._empty_share = 0
        lowest = self.choice([1, 1, 4])
        self.calls = [
            {BATCH: BATCH, LENGTH: LENGTH},
            {BATCH: 1, LENGTH: lowest},
            {BATCH: self.randint(2, BATCH), LENGTH: self.randint(lowest + 1, LENGTH)},
        ]

    def size(self):
        return self.choice([BATCH, LENGTH]) if self.chance(0.1) else super().size()

    def add_input(self):
        shape = [BATCH, *(self.size() for _ in range(self.choice([1, 1, 1, 2])))]
        shape.insert(self.choice([1, 1, 2]), LENGTH)
        self._accept(lines=(Line("v0", f"{self.leaf('input', tuple(shape))}"),))

    def add_loss(self, value):
        if self.chance(0.7):
            return super().add_loss(value)
        # No input may have the sizes that follow from the others.
        return self._accept(losses=(f"{value}.sin().mean()",))

    def _with_sizes(self, text):
        """A bound that the text spells out is read from the first input instead."""
        shape = self.program.leaves["w0"].shape
        bounds = rf"(?<![\w.])({BATCH}|{LENGTH})(?![\w.])"
        return re.sub(bounds, lambda bound: f"w0.size({shape.index(int(bound[0]))})", text)

    def _accept(self, lines=(), losses=()):
        lines = tuple(replace(line, text=self._with_sizes(line.text)) for line in lines)
        old = self.program
        program = replace(old, lines=old.lines + lines, losses=old.losses + losses)
        for sizes in self.calls:
            found = program.run(replace(program, sizes=sizes).tensors(torch.float64))
            results = [found[line.target] for line in lines if line.target]
            require(all(map(is_tame, [*results, torch.as_tensor(found["loss"])])))
        super()._accept(lines, losses)


def _broadcasts(shape, to):
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in pairs)


def generate(seed, bf16=None):
    return _grown(Draft(seed, bf16))


def generate_varying(seed, bf16=None):
    """One program at its bounds, at its lowest sizes, and between."""
    draft = VaryingDraft(seed, bf16)
    program = _grown(draft)
    return [replace(program, sizes=sizes) for sizes in draft.calls]


def _grown(draft):
    length = draft.choice([4, 8, 12, 16, 24, 32])
    with warnings.catch_warnings(action="ignore"):
        while not draft.values:
            draft.attempt(draft.add_input)
        while len(draft.program.lines) < length:
            draft.attempt(draft.add_line)
        read = draft.program.names_read()
        ends = [value for value in draft.values if value.name not in read or draft.chance(0.03)]
        for value in ends:
            if value is ends[-1] or draft.chance(0.8):
                any(draft.attempt(draft.add_loss, value) for _ in range(5))
    if draft.chance(0.2):
        draft.leaf("trained", (3,))
    return draft.program
