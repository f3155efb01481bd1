"""The lines that a random program is made of.

Each function takes the draft and one of its values, and returns Python source. It need not be
careful: a line that eager refuses is dropped. But two right programs may put a value that is within
rounding of a kink on different sides of it, so those functions first check that none is. Berth
refuses writes through `detach` and `unfold`, so their results are copied, and through `expand`.
"""

from math import prod

import torch

OPERATIONS = []
WRITES = []
LOSSES = []


class Unsuitable(Exception):
    pass


def require(condition):
    if not condition:
        raise Unsuitable


def among(choices, weight):
    def register(function):
        choices.extend([function] * weight)
        return function

    return register


@among(OPERATIONS, 6)
def smooth(d, x):
    forms = (
        "X.tanh(); X.sigmoid(); X.sin(); X.cos(); X.erf(); X.tanh().exp(); X.tanh().expm1(); -X; "
        "X.square(); X.square().log1p(); (X * X + 1).log(); (X * X + 1).rsqrt(); X.atan(); "
        "(X * X + 1).sqrt(); (X * X + 1) ** 0.3; F.gelu(X); F.gelu(X, approximate='tanh'); "
        "F.silu(X); F.softplus(X); X * 0.5; X + 1; 2 - X; X / 3; X * 1; X + 0; X * 0; X.clone(); "
        "X.detach().clone(); X.contiguous(); X.double().sin().to(X.dtype)"
    )
    return d.choice(forms.split("; ")).replace("X", x.name)


@among(OPERATIONS, 3)
def kinked(d, x):
    require(d.is_clear_of(x.tensor, 0, -0.5, 1))
    forms = "X.relu(); X.relu(); X.abs(); F.leaky_relu(X); X.clamp(-0.5, 1); F.elu(X); X * (X > 1)"
    return d.choice(forms.split("; ")).replace("X", x.name)


@among(OPERATIONS, 1)
def stepped(d, x):
    require(d.is_clear_of(x.tensor - (2 * x.tensor).round() / 2, 0))
    forms = "X * X.floor(); X * X.ceil(); X * X.trunc(); X + X.round(); X.fmod(0.5); X % 1.5"
    return d.choice([*forms.split("; "), "X * (X.long() % 3)"]).replace("X", x.name)


@among(OPERATIONS, 8)
def binary(d, x):
    x, y = d.sample([x, d.partner(x.shape)], 2)
    forms = ["X + Y", "X + Y", "X - Y", "X * Y", "X * Y", "X / (Y * Y + 1)", "X.add(Y, alpha=0.5)"]
    forms += ["X.atan2(Y * Y + 1)", "(X * X + 1) ** Y.tanh()"]
    if d.is_clear_of(x.tensor - y.tensor, 0):
        forms += ["torch.maximum(X, Y)", "torch.minimum(X, Y)", "torch.where(X > Y, X * 2, Y)"]
    return d.choice(forms).replace("X", x.name).replace("Y", y.name)


@among(OPERATIONS, 1)
def masked(d, x):
    mask = f"{d.indices(d.broadcastable(x.shape), 2)} == 1"
    if d.chance(0.5):
        mask = f"({mask}) {d.choice('&|^')} ~({d.indices(d.broadcastable(x.shape), 3)} < 1)"
    where = f"torch.where({mask}, {x}, {d.partner(x.shape)})"
    return d.choice([where, f"{x}.masked_fill({mask}, 0.25)", f"{x}.tril({d.randint(-1, 1)})"])


@among(OPERATIONS, 1)
def position(d, x):
    axis = d.axis(x)
    ramp = f"torch.arange({x.shape[axis]}).view({(-1, *[1] * (x.rank - axis - 1))})"
    return d.choice([f"{x} * {ramp}.to({x}.dtype).cos()", f"{x} * ({ramp} % 3 == 0)"])


@among(OPERATIONS, 4)
def reduction(d, x):
    axes = sorted(d.sample(range(x.rank), d.randint(1, min(2, x.rank))))
    names = ["sum", "mean", "mean", "logsumexp", "var"]
    if len(axes) == 1 and d.has_no_ties(x.tensor, axes[0]):
        names += ["amax", "amin"]
    if d.chance(0.1):
        return f"({x}.tanh() / 4 + 1).prod({axes[0]})"
    return f"{x}.{d.choice(names)}({axes}, keepdim={d.chance(0.5)})"


@among(OPERATIONS, 3)
def along_an_axis(d, x):
    axis = d.axis(x)
    forms = ["softmax(A)", "softmax(A)", "log_softmax(A)", "cumsum(A)", "flip(A)", "roll(2, A)"]
    if d.has_no_ties(x.tensor, axis):
        forms += ["max(A).values", "sort(A).values", "topk(2, A).values"]
    return f"{x}.{d.choice(forms).replace('A', str(axis))}"


@among(OPERATIONS, 3)
def normalization(d, x):
    require(x.rank > 1)
    kind = d.choice(["layer", "layer", "rms", "batch", "group"])
    if kind in ("layer", "rms"):
        shape = x.shape[-d.choice([1, 1, 2]) :]
        return f"F.{kind}_norm({x}, {shape}, {d.optional_weight(shape)}, eps=0.01)"
    shape = x.shape[1:2]
    affine = f"{d.weight(shape)}, {d.weight(shape)}"
    if kind == "group":
        return f"F.group_norm({x}, {d.divisor(shape[0])}, {affine}, 0.01)"
    statistics = f"{d.leaf('buffer', shape)}, {d.leaf('buffer', shape, positive=True)}"
    return f"F.batch_norm({x}, {statistics}, {affine}, {d.chance(0.6)}, eps=0.01)"


@among(OPERATIONS, 3)
def permutation(d, x):
    return f"{x}.permute({d.sample(range(x.rank), x.rank)})"


@among(OPERATIONS, 4)
def reshape(d, x):
    axis = d.axis(x)
    part = d.divisor(x.shape[axis])
    forms = [
        f"flatten({axis}, {axis + 1})",
        f"unflatten({axis}, {(part, x.shape[axis] // part)})",
        f"reshape({tuple(d.sample(x.shape, x.rank))})",
        f"unsqueeze({axis})",
        f"squeeze({axis})",
        f"unsqueeze({axis}).expand({(*x.shape[:axis], d.size(), *x.shape[axis:])})",
        f"repeat_interleave(2, {axis})",
        f"repeat({[2 if i == axis else 1 for i in range(x.rank)]})",
    ]
    return f"{x}.{d.choice(forms)}"


@among(OPERATIONS, 4)
def part(d, x):
    axis = d.axis(x)
    size = x.shape[axis]
    start = d.randint(0, size // 2)
    window = f"{start}:{d.randint(min(start + 1, size), size)}:{d.choice([1, 1, 1, 2, 3])}"
    forms = [
        f"{x}[{':, ' * axis}{window}]",
        f"{x}[{':, ' * axis}{window}]",
        f"{x}.select({axis}, {d.randint(-1, size - 1)})",
        f"{x}.chunk(2, {axis})[{d.randint(0, 1)}]",
        f"{x}.unfold({axis}, 2, 2).clone()",
        f"{x}.diagonal(0, {axis}, {d.axis(x)})",
    ]
    return d.choice(forms)


@among(OPERATIONS, 2)
def join(d, x):
    axis = d.axis(x)
    other = d.shaped((*x.shape[:axis], d.choice([x.shape[axis], d.size()]), *x.shape[axis + 1 :]))
    amounts = [d.randint(-1, 2) for _ in range(2 * d.randint(1, min(2, x.rank)))]
    forms = [
        f"torch.cat([{x}, {other}], {axis})",
        f"torch.cat([{other}, {x}, {other}], {axis})",
        f"torch.stack([{d.shaped(x.shape)}, {x}], {axis})",
        f"F.pad({x}, {amounts}, value={d.choice([0, 0.5])})",
    ]
    return d.choice(forms)


@among(OPERATIONS, 9)
def linear(d, x):
    depth, width = x.shape[-1], d.choice([x.shape[-1], d.size()])
    if d.chance(0.3):
        return f"{x} @ {d.weight((depth, width), depth)}"
    return f"F.linear({x}, {d.weight((width, depth), depth)}, {d.optional_weight((width,))})"


@among(OPERATIONS, 1)
def quantized_linear(d, x):
    """Any bytes are codes, of 4 bits or of 8."""
    forward, other = d.chance(0.6), d.choice(range(1, 70))
    rows, columns = (other, x.shape[-1]) if forward else (x.shape[-1], other)
    require(rows * columns > 0)
    blocks, block_bytes = -(-columns // 64), d.choice([32, 64])
    codes = d.leaf("buffer", (rows, blocks * block_bytes), below=256, dtype=torch.int8)
    scales = d.leaf("buffer", (rows, blocks), scale=0.25 if block_bytes == 32 else 0.002)
    weight = f"decode({codes}, {scales}.float(), {columns}).to({x}.dtype)"
    return f"F.linear({x}, {weight})" if forward else f"{x} @ {weight}"


@among(OPERATIONS, 2)
def product(d, x):
    require(x.rank > 1)
    if d.chance(0.5):
        return f"{x} @ {d.shaped(x.shape)}.mT / {max(x.shape[-1], 1)}"
    other = d.shaped((*d.broadcastable(x.shape[:-2]), x.shape[-2], d.size()))
    return f"{x}.mT @ {other} / {max(x.shape[-2], 1)}"


@among(OPERATIONS, 4)
def convolution(d, x):
    require(x.rank in (3, 4) and x.shape[1] > 0)  # Without channels, eager gives no filters.
    axes, channels = x.rank - 2, x.shape[1]
    groups = d.choice([1, 1, d.divisor(channels)])
    filters, window = d.randint(1, 5), [d.randint(1, 3) for _ in range(axes)]
    options = f"stride={d.choice([1, 1, 2])}, padding={d.randint(0, 2)}, groups={groups}"
    options += f", dilation={d.choice([1, 1, 2])}"
    name, shape = "conv", (filters * groups, channels // groups, *window)
    if d.chance(0.25):
        name, shape = "conv_transpose", (channels, filters, *window)
    weight = d.weight(shape, channels // groups * prod(window))
    return f"F.{name}{axes}d({x}, {weight}, {d.optional_weight((filters * groups,))}, {options})"


@among(OPERATIONS, 2)
def pooling(d, x):
    require(x.rank in (3, 4))
    size = d.randint(2, 3)
    window = f"{size}, {d.randint(1, 2)}, {d.randint(0, 1)}, ceil_mode={d.chance(0.3)}"
    forms = [f"F.avg_pool2d({x}, {window})", f"F.adaptive_avg_pool2d({x}, {size})"]
    forms.append(f"F.interpolate({x}, scale_factor=2)")
    if d.has_no_ties(x.tensor.flatten(-2), -1):
        forms += [f"F.max_pool2d({x}, {window})"] * 3
    return d.choice(forms)


@among(OPERATIONS, 3)
def attention(d, x):
    require(x.rank in (3, 4))
    keys = d.choice([x.shape[-2], d.size()])
    shape = (*x.shape[:-2], keys, x.shape[-1])
    options = d.choice(["None", "is_causal=True", "bool", "float"])
    if options == "bool":
        options = f"{d.indices((x.shape[-2], keys), 4)} > 0"
    elif options == "float":
        options = d.shaped((x.shape[-2], keys))
    return f"F.scaled_dot_product_attention({x}, {d.shaped(shape)}, {d.shaped(shape)}, {options})"


@among(OPERATIONS, 3)
def indexing(d, x):
    axis = d.axis(x)
    size = x.shape[axis]
    require(size > 0)
    shape = (*x.shape[:axis], d.size(), *x.shape[axis + 1 :])
    forms = [
        lambda: f"{x}.index_select({axis}, {d.indices((shape[axis],), size)})",
        lambda: f"{x}.gather({axis}, {d.indices(shape, size)})",
        lambda: f"{x}.scatter_add({axis}, {d.indices(shape, size)}, {d.shaped(shape)})",
        lambda: f"{x}.index_add({axis}, {d.indices((shape[axis],), size)}, {d.shaped(shape)})",
        lambda: f"{x} + F.embedding({d.indices(x.shape[:-1], 7)}, {d.weight((7, x.shape[-1]))})",
    ]
    return d.choice(forms)()


@among(WRITES, 1)
def write(d, x):
    """The source is a copy, since overlapping operands have no defined result."""
    require(0 not in x.tensor.stride())
    axis = d.axis(x)
    start = d.choice([0, x.shape[axis] // 2])
    place = f"{x}[{':, ' * axis}{start}:]" if d.chance(0.6) else x.name
    shape = eval(place, {x.name: x.tensor}).shape
    source = f"{d.partner(tuple(shape))}.sin()"
    forms = [f"add_({source})", f"mul_({source})", f"copy_({source})", "mul_(0.5)", "zero_()"]
    return f"{place}.{d.choice([*forms, 'tanh_()'])}"


@among(LOSSES, 3)
def mean_loss(d, x):
    count = max(prod(x.shape), 1)
    target = d.leaf("input", x.shape)
    forms = [f"({x} * {target}).sum() / {count**0.5:.3g}", f"({x} - {target}).square().mean()"]
    return d.choice([*forms, f"F.mse_loss({x}, {target})", f"({x} * {target}).mean().cos()"])


@among(LOSSES, 1)
def loss_after_dropout(d, x):
    """Only here, since the mask would move later values onto their kinks."""
    require(d.is_clear_of(x.tensor, 0))
    dropped = f"dropout({x}, {d.leaf('buffer', x.shape, below=2, dtype=torch.bool)})"
    return f"({dropped} - {d.leaf('input', x.shape)}).square().mean()"


@among(LOSSES, 2)
def cross_entropy(d, x):
    require(x.rank > 1 and x.shape[-1] > 0)
    labels = d.indices(x.shape[:-1], x.shape[-1])
    options = d.choice(["", ", ignore_index=0", ", label_smoothing=0.1"])
    return f"F.cross_entropy({x}.flatten(0, -2), {labels}.flatten(){options})"


def is_tame(tensor):
    return tensor.numel() <= 40_000 and tensor.dim() <= 5 and bool(torch.all(tensor.abs() < 100))
