"""ONNX's own node tests pass for the ops that the manual lists."""

import random
import re
from collections import Counter

import pytest

import berth
import onnx_cases
from berth._convert.onnx import graph_of
from cases import refusal
from manual import ROOT

SAMPLE = 24
BUILDS = 9
BEYOND_THE_COMPILER = {
    "test_einsum_batch_matmul": "on torch.float64",
    "test_einsum_inner_prod": "on torch.float64",
}


def compilable_tests():
    tests = [x for x in onnx_cases.runnable_tests() if x.name not in BEYOND_THE_COMPILER]
    return random.Random(0).sample(tests, len(tests))


def test_every_node_test_passes_in_eager():
    tests = onnx_cases.runnable_tests()
    assert {each.op_type for each in tests} == onnx_cases.OPS
    assert [line for each in tests for line in each.differences(each.module()())] == []


def test_a_wrong_result_is_noticed():
    test = next(each for each in onnx_cases.runnable_tests() if each.name == "test_add")
    assert list(test.differences([test.module()()[0] * 1.01]))


def test_a_sample_passes_when_compiled():
    assert onnx_cases.compiled_failures(compilable_tests()[:SAMPLE]) == []


@pytest.mark.parametrize("build", range(BUILDS))
def test_all_pass_when_compiled(build, request):
    if not request.config.getoption("--onnx"):
        pytest.skip("needs --onnx=all")
    found = onnx_cases.compiled_failures(compilable_tests()[build::BUILDS])
    assert not found, "\n".join(found)


def test_what_the_compiler_lacks_is_refused():
    tests = {each.name: each for each in onnx_cases.runnable_tests()}
    for name, reason in BEYOND_THE_COMPILER.items():
        assert reason in refusal(onnx_cases.case_of(tests[name]))


def test_other_types_are_refused():
    for each in onnx_cases.all_tests():
        if each.reason_to_leave_out() == "type":
            with pytest.raises(berth.BerthError, match=r"the type \w+|no tensor"):
                graph_of(each.test.model)


def test_the_manual_has_the_ops_and_the_counts():
    section = (ROOT / "docs/reference/onnx.md").read_text().partition("## Operators")[2]
    listed, _, rest = section.partition("| node tests")
    assert set(re.findall(r"`([A-Z]\w+)`", listed)) == onnx_cases.OPS
    assert f"these {len(onnx_cases.OPS)} ops" in listed
    left_out = Counter(each.reason_to_leave_out() for each in onnx_cases.all_tests())
    counts = [len(compilable_tests()), left_out["type"], left_out["random"]]
    found = re.findall(r"^\| (\d+) \|", rest, re.MULTILINE)
    assert list(map(int, found)) == [*counts, len(BEYOND_THE_COMPILER)]
