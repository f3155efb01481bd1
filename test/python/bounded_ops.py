"""Grows a random program in the IR whose sizes vary.

Each function takes the draft and one of its values, and adds ops that hold at every size. Noise
goes before a kink, so that no value lies within rounding of it.
"""

import random
from math import prod

import sympy
import torch
import torch.nn.functional as F

from bounded_programs import Node, Program, Symbol, is_given, range_of, size_text, symbols_in
from random_ops import Unsuitable, among, require

OPERATIONS = []
LOSSES = []

FIXED_SIZES = 1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 17, 33, 64
BOUNDS = 2, 3, 4, 5, 8, 8, 9, 16, 17, 32, 40, 70, 128, 300, 1500
MOST_ELEMENTS = 150_000


def at(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def is_fixed(*sizes):
    return not symbols_in(*sizes)


def is_never_empty(*sizes):
    return all(range_of(size)[0] > 0 for size in sizes)


def variance(x, axes, keepdim):
    return (x - x.mean(axes, True)).square().mean(axes, keepdim)


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.nodes = {}
        self.values = []
        self.symbols = []
        for name in ("batch", "length", "other")[: self.choice([1, 2, 2, 3])]:
            lowest = self.choice([0, 1, 1, 1, 1, 1, 2, 3])
            self.symbols.append(Symbol(name, lowest, max(self.choice(BOUNDS), lowest + 1)))

    def chance(self, probability):
        return self.random() < probability

    def size(self):
        return self.choice(self.symbols if self.chance(0.5) else FIXED_SIZES)

    def axis(self, x):
        require(x.rank > 0)
        return self.randrange(x.rank)

    def add(self, shape, **fields):
        shape = tuple(map(sympy.expand, shape))
        require(len(shape) <= 5 and prod(range_of(size)[1] for size in shape) <= MOST_ELEMENTS)
        require(all(range_of(size)[0] >= 0 for size in shape))
        node = Node(f"v{len(self.nodes)}", shape, **fields)
        self.nodes[node.name] = node
        return node

    def op(self, text, meaning, shape, *operands, element="f32"):
        names = tuple(x.name for x in operands)
        return self.add(shape, element=element, operands=names, text=text, meaning=meaning)

    def input(self, shape, **fields):
        require(is_given(*shape))
        return self.add(shape, role="input", **fields)

    def indices(self, shape, below):
        require(is_given(below) and is_never_empty(below))

        def make(call):
            return torch.randint(call(below), call(shape), generator=call.generator)

        return self.input(shape, element="i64", meaning=make)

    def mask(self, shape):
        """In some calls it is all true, or all false."""

        def make(call):
            share = 1.6 * torch.rand((), generator=call.generator) - 0.2
            return torch.rand(call(shape), generator=call.generator) < share

        return self.input(shape, element="i1", meaning=make)

    def weight(self, shape, depth=1):
        require(is_fixed(*shape))

        def make(call):
            return torch.randn(call(shape), generator=call.generator) / int(depth) ** 0.5

        return self.add(shape, role=self.choice(["trainable"] * 3 + ["frozen"]), meaning=make)

    def shaped(self, shape):
        known = [x for x in self.values if x.shape == shape]
        if known and self.chance(0.8):
            return self.choice(known)
        return self.binary("mul", self.input(shape), self.weight(()))

    def broadcastable(self, shape, keeps=is_given):
        shape = shape[self.choice([0, 0, self.randint(0, len(shape))]) :]
        return tuple(size if keeps(size) and self.chance(0.8) else 1 for size in shape)

    def partner(self, x):
        """A value that broadcasts to `x`."""
        if self.chance(0.4):
            return self.weight(self.broadcastable(x.shape, is_fixed))
        return self.shaped(x.shape if self.chance(0.5) else self.broadcastable(x.shape))

    def noisy(self, x):
        return self.binary("add", x, self.input(x.shape))

    def unary(self, name, x):
        meaning = getattr(torch, name, None) or getattr(F, name)
        return self.op(name + " {0} : {types}", lambda _, x: meaning(x), x.shape, x)

    def binary(self, name, x, y):
        """`y` broadcasts to `x`."""
        meaning = getattr(torch, name)
        return self.op(name + " {0}, {1} : {types}", lambda _, x, y: meaning(x, y), x.shape, x, y)

    def as_float(self, x):
        return self.op("cast {0} : {types} to {type}", lambda _, x: x.double(), x.shape, x)

    def number(self, size):
        text, meaning = f"size {size_text(size)}", lambda call: torch.tensor(call(size))
        return self.as_float(self.op(text, meaning, (), element="i64"))

    def scaled(self, x, depth):
        """Keeps a sum of `depth` terms near 1."""
        return self.binary("mul", x, self.unary("rsqrt", self.number(depth + 1)))

    def reshape(self, x, shape):
        text, meaning = "reshape {0} : {types} to {type}", lambda call, x: x.reshape(call(shape))
        return self.op(text, meaning, shape, x, element=x.element)

    def transpose(self, x, order):
        text, shape = f"transpose {{0}} {order} : {{types}}", [x.shape[axis] for axis in order]
        return self.op(text, lambda _, x: x.permute(order), shape, x)

    def reduce(self, name, x, axes, keep=False):
        meaning = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}.get(name, variance)
        shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
        text = f"{name} {{0}} over {axes} {'keep' * keep} : {{types}}"
        return self.op(text, lambda _, x: meaning(x, axes, keepdim=keep), shape, x)

    def total(self, x):
        sums = self.reduce("sum", x, list(range(x.rank))) if x.rank else x
        return self.scaled(sums, prod(x.shape))

    def matmul(self, x, y):
        shape = (*x.shape[:-1], y.shape[-1])
        return self.op("matmul {0}, {1} : {types}", lambda _, x, y: x @ y, shape, x, y)

    def gather(self, x, indices, axis):
        shape = at(x.shape, axis, indices.shape[axis])
        text = f"gather {{0}}, {{1}} axis {axis} : {{types}}"
        return self.op(text, lambda c, x, i: x.gather(axis, i.expand(c(shape))), shape, x, indices)

    def scatter(self, x, indices, updates, axis):
        def meaning(_, x, indices, updates):
            return x.scatter_add(axis, indices.expand_as(updates), updates)

        text = f"scatter_add {{0}}, {{1}}, {{2}} axis {axis} : {{types}}"
        return self.op(text, meaning, x.shape, x, indices, updates)

    def attempt(self, choices, *operands):
        """None, with the draft as it was, if the choice does not suit the operands."""
        before = dict(self.nodes)
        try:
            return self.choice(choices)(self, *operands)
        except Unsuitable:
            self.nodes = before
            return None


@among(OPERATIONS, 4)
def smooth(d, x):
    return d.unary(d.choice(["tanh", "sigmoid", "sin", "cos", "neg", "gelu", "silu"]), x)


@among(OPERATIONS, 2)
def kinked(d, x):
    return d.unary(d.choice(["relu", "abs"]), d.noisy(x))


@among(OPERATIONS, 6)
def binary(d, x):
    return d.binary(d.choice(["add", "sub", "mul"]), x, d.partner(x))


@among(OPERATIONS, 1)
def masked(d, x):
    operands = d.mask(d.broadcastable(x.shape)), x, d.partner(x)
    text = "select {0}, {1}, {2} : {types}"
    return d.op(text, lambda _, *operands: torch.where(*operands), x.shape, *operands)


@among(OPERATIONS, 1)
def random_scale(d, x):
    require(is_given(*x.shape))
    return d.binary("mul", x, d.add(x.shape, role="drawn", text="random : {type}"))


@among(OPERATIONS, 1)
def position(d, x):
    axis = d.axis(x)
    size = x.shape[axis]
    require(is_given(size))
    ramp = d.op("iota : {type}", lambda call: torch.arange(call(size)), (size,), element="i64")
    ramp = d.reshape(d.unary("cos", d.as_float(ramp)), (size, *[1] * (x.rank - axis - 1)))
    return d.binary("mul", x, ramp)


@among(OPERATIONS, 4)
def reduction(d, x):
    require(x.rank > 1)
    axes = sorted(d.sample(range(x.rank), d.randint(1, 2)))
    sizes = [x.shape[axis] for axis in axes]
    name = d.choice(["sum", "mean", "variance", "max"] if is_never_empty(*sizes) else ["sum"])
    result = d.reduce(name, d.noisy(x) if name == "max" else x, axes, d.chance(0.5))
    return d.scaled(result, prod(sizes)) if name == "sum" else result


@among(OPERATIONS, 3)
def along_an_axis(d, x):
    axis = d.axis(x)
    name = d.choice(["softmax", "log_softmax", "cumsum", "reverse"])
    meaning = (lambda x, axis: x.flip(axis)) if name == "reverse" else getattr(torch, name)
    text = f"{name} {{0}} axis {axis} : {{types}}"
    return d.unary("tanh", d.op(text, lambda _, x: meaning(x, axis), x.shape, x))


@among(OPERATIONS, 3)
def normalization(d, x):
    axes = sorted({d.axis(x), d.choice([d.axis(x), x.rank - 1])})
    name = d.choice(["normalize", "rms_normalize"])

    def meaning(_, x):
        x = x - x.mean(axes, True) if name == "normalize" else x
        return x * (x.square().mean(axes, True) + 0.125).rsqrt()

    return d.op(f"{name} {{0}} over {axes} epsilon 0.125 : {{types}}", meaning, x.shape, x)


@among(OPERATIONS, 3)
def permutation(d, x):
    require(x.rank > 1)
    return d.transpose(x, d.sample(range(x.rank), x.rank))


@among(OPERATIONS, 4)
def reshape(d, x):
    axis = d.axis(x)
    size = x.shape[axis]
    factor = d.choice([1, 2, 4, *symbols_in(size)])
    shapes = [(*x.shape[:axis], prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])] * 2
    shapes.append(tuple(d.sample(x.shape, x.rank)))
    rest = sympy.expand(size / factor)
    if rest.as_numer_denom()[1] == 1:
        shapes += [at(x.shape, axis, *d.sample([factor, rest], 2))] * 2
    return d.reshape(x, d.choice(shapes))


@among(OPERATIONS, 1)
def broadcast(d, x):
    axis = d.axis(x)
    narrow, shape = (at(x.shape, axis, size, x.shape[axis]) for size in (1, d.size()))
    text = "broadcast {0} : {types} to {type}"
    return d.op(text, lambda call, x: x.expand(call(shape)), shape, d.reshape(x, narrow))


@among(OPERATIONS, 4)
def part(d, x):
    axis, step = d.axis(x), d.choice([1, 1, 1, 2, 3])
    size = x.shape[axis]
    ends = [0, 0, 1, 2, size // 2, size - 2, size - 1, size, size, *symbols_in(size)]
    start, stop = d.choice(ends), d.choice(ends)
    require(start != stop and min(range_of(n)[0] for n in (start, stop - start, size - stop)) >= 0)

    def meaning(call, x):
        return x[(*[slice(None)] * axis, slice(call(start), call(stop), step))]

    text = f"slice {{0}} axis {axis} from {size_text(start)} to {size_text(stop)} step {step}"
    shape = at(x.shape, axis, (stop - start + step - 1) // step)
    return d.op(text + " : {types}", meaning, shape, x)


@among(OPERATIONS, 2)
def pad(d, x):
    axis = d.axis(x)
    size = x.shape[axis]
    before, after = (d.choice([0, 1, 2, *symbols_in(size)]) for _ in range(2))
    between = d.choice([0, 0, 1]) if is_never_empty(size) else 0
    shape = at(x.shape, axis, before + size + (size - 1) * between + after)

    def meaning(call, x):
        places = call(before) + torch.arange(call(size)) * (between + 1)
        return x.new_zeros(call(shape)).index_add(axis, places, x)

    text = f"pad {{0}} axis {axis} before {size_text(before)} after {size_text(after)}"
    return d.op(f"{text} between {between} : {{types}}", meaning, shape, x)


@among(OPERATIONS, 2)
def join(d, x):
    axis = d.axis(x)
    parts = d.sample([x, d.shaped(at(x.shape, axis, d.choice([x.shape[axis], d.size()])))], 2)
    shape = at(x.shape, axis, sum(each.shape[axis] for each in parts))
    text = f"concat {{0}}, {{1}} axis {axis} : {{types}}"
    return d.op(text, lambda _, *parts: torch.cat(parts, axis), shape, *parts)


@among(OPERATIONS, 9)
def linear(d, x):
    require(x.rank > 1)
    depth = x.shape[-1]
    width = d.choice([depth, d.choice(FIXED_SIZES)])
    if d.chance(0.3):
        return d.matmul(x, d.weight((depth, width), depth))
    return d.matmul(x, d.transpose(d.weight((width, depth), depth), [1, 0]))


@among(OPERATIONS, 3)
def product(d, x):
    require(x.rank > 1)
    other = d.transpose(d.shaped(x.shape), [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    left, right = d.sample([x, other], 2)
    return d.scaled(d.matmul(left, right), left.shape[-1])


def windows(size, window, stride, padding):
    require(range_of(size + 2 * padding - window)[0] >= 0 and is_never_empty(size))
    return (size + 2 * padding - window) // stride + 1


@among(OPERATIONS, 4)
def convolution(d, x):
    require(x.rank in (3, 4) and is_never_empty(*x.shape[1:]))
    axes, channels, filters = x.rank - 2, x.shape[1], d.randint(1, 5)
    window, stride = d.randint(1, 3), d.choice([1, 1, 2])
    padding = d.randint(0, window - 1)
    if d.chance(0.25):
        name, function = "transposed_convolution", getattr(F, f"conv_transpose{axes}d")
        weight = d.weight((channels, filters, *[window] * axes), channels * window**axes)
        sizes = [(size - 1) * stride + window - 2 * padding for size in x.shape[2:]]
        require(is_never_empty(*sizes))
    else:
        name, function = "convolution", getattr(F, f"conv{axes}d")
        weight = d.weight((filters, channels, *[window] * axes), channels * window**axes)
        sizes = [windows(size, window, stride, padding) for size in x.shape[2:]]
    text = f"stride {[stride] * axes} before {[padding] * axes} after {[padding] * axes}"
    return d.op(
        f"{name} {{0}}, {{1}} {text} : {{types}}",
        lambda _, x, weight: function(x, weight, None, stride, padding),
        (x.shape[0], filters, *sizes),
        x,
        weight,
    )


@among(OPERATIONS, 2)
def pooling(d, x):
    require(x.rank in (3, 4) and is_never_empty(x.shape[1]))
    axes, window, stride, padding = x.rank - 2, d.randint(2, 3), d.randint(1, 2), d.randint(0, 1)
    name, short_name = d.choice([("max", "max"), ("average", "avg")])
    function = getattr(F, f"{short_name}_pool{axes}d")
    shape = (*x.shape[:2], *(windows(size, window, stride, padding) for size in x.shape[2:]))
    text = f"{name}_pool {{0}} window {[window] * axes} stride {[stride] * axes}"
    text += f" before {[padding] * axes} after {[padding] * axes} : {{types}}"
    return d.op(text, lambda _, x: function(x, window, stride, padding), shape, d.noisy(x))


@among(OPERATIONS, 4)
def attention(d, x):
    require(x.rank in (3, 4) and is_fixed(x.shape[-1]))
    x = x if x.rank == 4 else d.reshape(x, at(x.shape, 0, x.shape[0], 1))
    keys = at(x.shape, 2, d.choice([x.shape[2], x.shape[2], d.size()]))
    operands = [x, *(x if keys == x.shape and d.chance(0.5) else d.shaped(keys) for _ in "kv")]
    far = MOST_ELEMENTS
    text, band = d.choice([("", (far, far)), ("causal", (far, 0)), ("window [2, 1]", (2, 1))])
    if d.chance(0.4):
        text = "mask {3} " + text
        operands.append(d.mask(d.broadcastable(at(x.shape, 3, keys[2]))))

    def meaning(_, query, key, value, mask=True):
        scores = query @ key.mT / query.shape[-1] ** 0.5
        seen = torch.ones_like(scores, dtype=torch.bool).triu(-band[0]).tril(band[1]) & mask
        return (scores.masked_fill(~seen, -1e30).softmax(-1) * seen) @ value

    return d.op(f"attention {{0}}, {{1}}, {{2}} {text} : {{types}}", meaning, x.shape, *operands)


@among(OPERATIONS, 2)
def indexing(d, x):
    axis = d.axis(x)
    shape = at(x.shape, axis, d.size())
    indices = d.indices(d.choice([shape, at((1,) * x.rank, axis, shape[axis])]), x.shape[axis])
    if d.chance(0.5):
        return d.gather(x, indices, axis)
    return d.scatter(x, indices, d.shaped(shape), axis)


@among(OPERATIONS, 1)
def embedding(d, x):
    require(x.rank > 1)
    operands = d.weight((7, x.shape[-1])), d.indices(x.shape[:-1], 7)
    rows = d.op("embedding {0}, {1} : {types}", lambda _, w, i: w[i], x.shape, *operands)
    return d.binary("add", x, rows)


@among(OPERATIONS, 3)
def selection(d, x):
    """The positions that a mask chooses go on alone, or are worked on and put back."""
    axis = d.axis(x)
    count = Symbol(f"count{len(d.nodes)}", 0, max(range_of(x.shape[axis])[1], 1), is_count=True)

    def meaning(call, mask):
        call.sizes[count] = int(mask.sum())
        return mask.nonzero()[:, 0]

    mask = d.mask((x.shape[axis],))
    places = d.op("nonzero {0} : {types} to {type}", meaning, (count,), mask, element="i64")
    places = d.reshape(places, at((1,) * x.rank, axis, count))
    chosen = d.gather(x, places, axis)
    if d.chance(0.5):
        return chosen
    chosen = d.choice([linear, smooth, normalization])(d, chosen)
    require(chosen.shape == at(x.shape, axis, count))
    return d.scatter(x, places, chosen, axis)


@among(LOSSES, 2)
def squared_error(d, x):
    error = d.binary("sub", d.unary("tanh", x), d.input(d.broadcastable(x.shape)))
    return d.total(d.binary("mul", error, error))


@among(LOSSES, 1)
def cross_entropy(d, x):
    require(x.rank > 1)
    labels = d.indices(x.shape[:-1], x.shape[-1])

    def meaning(_, logits, labels):
        return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0] * (labels != 0)

    text = "cross_entropy {0}, {1} ignoring 0 : {types}"
    return d.total(d.op(text, meaning, labels.shape, x, labels))


def first_value(d):
    shape = [d.choice(d.symbols), *(d.size() for _ in range(d.choice([0, 1, 1, 1, 2])))]
    shape.insert(d.choice([1, len(shape), len(shape)]), d.choice(FIXED_SIZES))
    x = d.input(shape)
    return d.binary("add", x, d.add(d.broadcastable(x.shape, is_fixed), role="trainable"))


def generate(seed):
    d = Draft(seed)
    length = d.choice([3, 6, 9, 12, 16, 24])
    while len(d.values) < length:
        if not d.values:
            value = d.attempt([first_value])
        else:
            # Mostly the newest value, so that programs are deep and not only wide.
            value = d.attempt(OPERATIONS, d.values[-1] if d.chance(0.8) else d.choice(d.values))
        d.values += [value] if value else []
    # At a size of 1 all else may cancel, and no error is small beside a loss or gradient of zero.
    loss = d.add((), role="trainable", meaning=lambda _: torch.ones(()))
    read = {name for node in d.nodes.values() for name in node.operands}
    for value in d.values:
        if value.name not in read:
            loss = d.binary("add", loss, d.attempt(LOSSES, value) or squared_error(d, value))
    return Program(d.nodes).pruned()
