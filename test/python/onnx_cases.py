"""Runs ONNX's own node tests, from the installed package."""

import copy
import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from torch import nn

import berth
from berth._convert.onnx import Graph, graph_of
from berth._convert.onnx.registry import DEFINITIONS, EXPANDED
from berth._convert.onnx.tensors import DTYPES, tensor_of
from berth._matching import mismatches
from cases import Case, Together

OPS = {*DEFINITIONS, *EXPANDED, "Constant"}


def _proto_of(value, name=""):
    proto = copy.copy(value)
    if not isinstance(value, onnx.TensorProto):
        proto = numpy_helper.from_array(np.asarray(value))
    proto.name = name
    return proto


class _Closed(nn.Module):
    def __init__(self, graph: Graph):
        super().__init__()
        self.graph = graph

    def forward(self):
        return self.graph({}, self.graph.outputs)


@dataclass
class NodeTest:
    test: onnx.backend.test.case.test_case.TestCase

    @property
    def name(self):
        return self.test.name

    @property
    def op_type(self):
        return self.test.model.graph.node[0].op_type

    def reason_to_leave_out(self):
        graph = self.test.model.graph
        if any(x.type.tensor_type.elem_type not in DTYPES for x in (*graph.input, *graph.output)):
            return "type"
        inputs, _ = self.test.data_sets[0]
        if self.op_type == "Dropout" and len(inputs) == 3 and inputs[1] > 0 and inputs[2]:
            return "random"
        return None

    def module(self, *, widened=False):
        """Its inputs are initializers, so that those of floats get gradients.

        `widened` makes f64 of bf16, to tell how far eager's own gradients are off.
        """
        model = copy.deepcopy(self.test.model)
        for info, value in zip(model.graph.input, self.test.data_sets[0][0], strict=True):
            proto = _proto_of(value, info.name)
            if widened and proto.data_type == onnx.TensorProto.BFLOAT16:
                proto = _proto_of(tensor_of(proto).double().numpy(), info.name)
                info.type.tensor_type.elem_type = proto.data_type
            model.graph.initializer.append(proto)
        return _Closed(graph_of(model))

    def differences(self, results):
        """By the tolerances of ONNX's own runner, which allows two roundings of a bf16."""
        for result, value in zip(results, self.test.data_sets[0][1], strict=True):
            wanted = tensor_of(_proto_of(value))
            rtol = max(self.test.rtol, 2**-6 if wanted.dtype == torch.bfloat16 else 0)
            tolerances = (
                {"rtol": rtol, "atol": self.test.atol} if wanted.is_floating_point() else {}
            )
            try:
                torch.testing.assert_close(result.detach(), wanted, equal_nan=True, **tolerances)
            except AssertionError as error:
                yield f"{self.name}: {' '.join(str(error).split())}"


@functools.cache
def all_tests():
    """Of the ops that Berth has. An expanded test repeats one with the op's definition."""
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        tests = [NodeTest(x) for x in load_model_tests(kind="node") if "_expanded" not in x.name]
    return [x for x in tests if len(x.test.model.graph.node) == 1 and x.op_type in OPS]


def runnable_tests():
    return [each for each in all_tests() if not each.reason_to_leave_out()]


def case_of(test):
    return Case(test.module())


def _gradients_in_eager(test, like, *, widened):
    case = Case(test.module(widened=widened))
    for name, buffer in case.named_buffers(recurse=False):
        buffer.copy_(like.get_buffer(name))
    Together([case])().backward()
    return case.gradients()


def compiled_failures(tests):
    """Compares results with ONNX's, and gradients with eager's, for all tests in one build."""
    ours = Together(map(case_of, tests))
    berth.compile(ours, ())()
    found = []
    for test, case in zip(tests, ours.cases, strict=True):
        count = len(test.test.model.graph.output)
        found += test.differences([case.get_buffer(f"result{n}") for n in range(count)])
        eager, exact = (_gradients_in_eager(test, case, widened=x) for x in (False, True))
        found += [f"{test.name}: {x}" for x in mismatches(case.gradients(), eager, exact)]
    return found
