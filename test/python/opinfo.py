"""Makes cases of the samples that PyTorch tests its own operators with."""

import copy
import itertools
import random
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import supported
from cases import Case, failures, refusal

ENTRIES = {entry.full_name: entry for entry in op_db}
CASES_IN_A_BUILD = 120


class _Draws(TorchDispatchMode):
    """Notices random numbers, even where an entry restores the generator's state."""

    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs or {})
        before = torch.get_rng_state()
        result = op(*args, **kwargs or {})
        is_empty = not tree_leaves(result)[0].numel()
        self.seen |= is_empty or not torch.equal(before, torch.get_rng_state())
        return result


def _is_trivial(sample):
    return all(x.numel() < 2 for x in tree_leaves(sample.input) if isinstance(x, torch.Tensor))


def _has_only_noise(name, sample):
    """The cosine between two scalars is 1 or -1, so its gradient is what rounding leaves."""
    return name == "nn.functional.cosine_similarity" and sample.input.ndim == 0


def cases_of(name, dtype=None):
    """Yields (label, case) in a fixed random order, with scalars and empty tensors last.

    Samples that draw random numbers are left out, since ours are not eager's.
    """
    entry = ENTRIES[name]
    dtype = dtype or (torch.float32 if entry.supports_dtype(torch.float32, "cpu") else torch.int64)
    trains = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    trains &= dtype.is_floating_point
    with warnings.catch_warnings(action="ignore"):
        samples = list(enumerate(entry.sample_inputs("cpu", dtype, requires_grad=trains)))
    random.Random(0).shuffle(samples)

    def function(*args, **kwargs):
        return entry.op(*args, **kwargs)

    for number, sample in sorted(samples, key=lambda each: _is_trivial(each[1])):
        with warnings.catch_warnings(action="ignore"):
            case = Case(function, sample.input, *sample.args, **sample.kwargs)
            with _Draws() as draws:
                copy.deepcopy(case).call()
        if not draws.seen and not _has_only_noise(name, sample):
            yield f"{name} #{number} {sample.summary()}", case


def importable_cases(name):
    """A function without a documented limit has to import all of its samples."""
    for label, case in cases_of(name):
        if name not in supported.LIMITS or not refusal(case):
            yield label, case


def failures_in_builds(labelled_cases):
    pending, found = iter(labelled_cases), []
    while build := dict(itertools.islice(pending, CASES_IN_A_BUILD)):
        found += failures(build)
    return found
