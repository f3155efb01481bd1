"""The functions that Berth supports, by the names of PyTorch's OpInfo entries.

test_opinfo.py holds the compiler to these lists. Run this file to write them to
docs/reference/operators.md.
"""

import re
import textwrap
from pathlib import Path

from berth._lowering.registry import DECOMPOSITIONS, LOWERINGS

PAGE = Path(__file__).parents[2] / "docs/reference/operators.md"

# After a dot comes the name of a variant.
MATCHING = {
    "torch": """
        __getitem__ __radd__ __rand__ __rdiv__ __rmatmul__ __rmod__ __rmul__ __ror__ __rpow__
        __rsub__ __rxor__ _upsample_bilinear2d_aa abs acos acosh add addbmm addcdiv addcmul addmm
        addmm.decomposed addmv addr alias_copy all amax amin aminmax any arange argmax argmin
        argsort argwhere asin asinh atan atan2 atanh atleast_1d atleast_2d atleast_3d baddbmm
        bfloat16 bitwise_and bitwise_not bitwise_or bitwise_xor block_diag bmm bool
        broadcast_tensors broadcast_to bucketize byte cartesian_prod cat cdist ceil char chunk clamp
        clamp_max clamp_min clone column_stack conj conj_physical constant_pad_nd contiguous
        copysign cos cosh count_nonzero cross cummax cummin cumprod cumsum cumulative_trapezoid
        deg2rad diag diag_embed diagflat diagonal diagonal_copy diagonal_scatter diff dist
        div.floor_rounding div.no_rounding_mode div.trunc_rounding dot double dsplit dstack einsum
        eq erf exp exp2 expand expand_as expand_copy expm1 eye fill flatten flip fliplr flipud float
        float_power floor floor_divide fmax fmin fmod frac full full_like gather ge gradient
        grid_sampler_2d gt H half heaviside histc hsplit hstack hypot index_add index_copy
        index_fill index_put index_reduce.amax index_reduce.amin index_reduce.mean index_reduce.prod
        index_select inner int isclose isfinite isin isinf isnan isneginf isposinf isreal kron
        kthvalue ldexp le lerp linspace linspace.tensor_overload log log10 log1p log2 log_softmax
        log_softmax.with_dtype logaddexp logaddexp2 logical_and logical_not logical_or logical_xor
        logit logspace logspace.tensor_overload logsumexp long lt masked_fill masked_scatter
        masked_select matmul max.binary max.reduction_no_dim max.reduction_with_dim maximum mean
        median meshgrid.list_of_tensors meshgrid.variadic_tensors mH min.binary min.reduction_no_dim
        min.reduction_with_dim minimum mm movedim msort mT mul mv nan_to_num nanmean nanquantile
        nansum narrow narrow_copy ne neg new_full new_ones new_zeros nonzero norm norm.fro norm.inf
        ones ones_like outer permute permute_copy positive pow prod put quantile rad2deg ravel real
        reciprocal remainder renorm repeat repeat_interleave reshape reshape_as resolve_conj
        resolve_neg roll rot90 round round.decimals_0 round.decimals_3 round.decimals_neg_3 rsqrt
        rsub scalar_tensor scatter scatter_add scatter_reduce.amax scatter_reduce.amin
        scatter_reduce.mean scatter_reduce.prod scatter_reduce.sum searchsorted select
        select_scatter sgn sigmoid sign signbit sin sinc sinh slice slice_scatter softmax
        softmax.with_dtype sort split split.list_args split_with_sizes split_with_sizes_copy sqrt
        square squeeze squeeze.multiple squeeze_copy stack std std.unbiased std_mean
        std_mean.unbiased sub sum sum_to_size t T t_copy take take_along_dim tan tanh tensor_split
        tensordot tile to topk trace transpose transpose_copy trapezoid trapz tril tril_indices triu
        triu_indices true_divide trunc unbind unbind_copy unflatten unfold unfold_copy unravel_index
        unsafe_chunk unsafe_split unsqueeze unsqueeze_copy var var.unbiased var_mean
        var_mean.unbiased vdot view view_as view_copy vsplit vstack where xlogy zero_ zeros
        zeros_like
    """,
    "torch.nn.functional": """
        adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
        adaptive_max_pool2d adaptive_max_pool3d alpha_dropout avg_pool1d avg_pool2d avg_pool3d
        batch_norm bilinear binary_cross_entropy binary_cross_entropy_with_logits celu
        channel_shuffle conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
        cosine_embedding_loss cosine_similarity cross_entropy ctc_loss dropout dropout2d dropout3d
        elu embedding embedding_bag feature_alpha_dropout.with_train
        feature_alpha_dropout.without_train gaussian_nll_loss gelu glu grid_sample group_norm
        hardshrink hardsigmoid hardswish hardtanh hinge_embedding_loss huber_loss instance_norm
        interpolate.area interpolate.bicubic interpolate.bilinear interpolate.linear
        interpolate.nearest interpolate.nearest-exact interpolate.trilinear kl_div l1_loss
        layer_norm leaky_relu linear linear_cross_entropy local_response_norm logsigmoid
        margin_ranking_loss max_pool1d max_pool2d max_pool3d max_unpool1d.grad max_unpool2d.grad
        max_unpool3d.grad mish mse_loss multi_margin_loss multilabel_margin_loss
        multilabel_soft_margin_loss nll_loss normalize one_hot pad.circular pad.constant pad.reflect
        pad.replicate pad.replicate_negative pairwise_distance pdist pixel_shuffle pixel_unshuffle
        poisson_nll_loss prelu relu relu6 rms_norm rrelu scaled_dot_product_attention selu silu
        smooth_l1_loss soft_margin_loss softmin softmin.with_dtype softplus softshrink softsign
        tanhshrink threshold triplet_margin_loss triplet_margin_with_distance_loss unfold
        upsample_bilinear upsample_nearest
    """,
    "torch.linalg": """
        cross diagonal matrix_norm matrix_power multi_dot norm norm.subgradients_at_zero vander
        vecdot vector_norm
    """,
    "torch.special": """
        entr ndtr xlog1py
    """,
    "torch.fft": """
        fftshift ifftshift
    """,
    "torch.signal.windows": """
        bartlett blackman cosine exponential gaussian general_cosine general_hamming hamming hann
        nuttall
    """,
    "torch.masked": """
        amax amin argmax argmin cumprod cumsum log_softmax logaddexp logsumexp mean norm normalize
        prod softmax softmin std sum var
    """,
}

_SINGULAR_VALUES = "with an order that needs singular values"
_MAX_NORM = "with `max_norm`, `sparse` or `scale_grad_by_freq`"

# What a function is refused with.
LIMITS = {
    "index_put": "with one value for a mask that is not the only index",
    "linalg.matrix_norm": _SINGULAR_VALUES,
    "linalg.matrix_power": "with a negative power",
    "linalg.norm": _SINGULAR_VALUES,
    "linalg.norm.subgradients_at_zero": _SINGULAR_VALUES,
    "narrow": "with a tensor as the start",
    "nn.functional.embedding": _MAX_NORM,
    "nn.functional.embedding_bag": _MAX_NORM,
    "nn.functional.grid_sample": "in three dimensions",
    "nn.functional.one_hot": "without `num_classes`",
    "repeat_interleave": "with a tensor of counts",
    "tensor_split": "with a tensor of positions",
}


def names():
    return [
        f"{module}.{name}".removeprefix("torch.")
        for module, listed in MATCHING.items()
        for name in listed.split()
    ]


def is_left_out(name):
    """Whether an entry is one of PyTorch's internals, has no result that could be compared, or
    imports only for the example's values."""
    internal = r"^_[a-z]|^native_|^torch\.|_backward$|triton|^broadcast_shapes$|^item$"
    undefined = r"empty|^rand|^normal|^bernoulli|max_unpool.d$"  # The last repeats indices.
    guarded = r"^(allclose|equal|bincount|unique(_consecutive)?)$"
    return bool(re.search(f"{internal}|{undefined}|{guarded}", name))


def _paragraph(words):
    text = ", ".join(f"`{word}`" for word in dict.fromkeys(words))
    return textwrap.fill(text, 100, break_on_hyphens=False)


def _function(name):
    """The function's name, without that of the variant."""
    module = max((m for m in MATCHING if f"torch.{name}".startswith(f"{m}.")), key=len)
    return module, f"torch.{name}".removeprefix(f"{module}.").split(".")[0]


def _aten_names(ops):
    return sorted(op.split(".")[1] for op in ops if op.startswith("aten."))


def page():
    functions = [_function(name) for name in names()]
    sections = [
        f"### `{module}`\n\n{_paragraph(name for own, name in functions if own == module)}"
        for module in MATCHING
    ]
    limits = {".".join(_function(name)): limit for name, limit in LIMITS.items()}
    return (
        Path(__file__)
        .with_suffix(".md.in")
        .read_text()
        .format(
            entries=len(functions),
            functions=len(set(functions)),
            sections="\n\n".join(sections),
            limits="\n".join(f"| `{name}` | {limit} |" for name, limit in limits.items()),
            lowered=_paragraph(_aten_names(LOWERINGS)),
            decomposed=_paragraph(_aten_names(DECOMPOSITIONS)),
        )
    )


if __name__ == "__main__":
    PAGE.write_text(page())
