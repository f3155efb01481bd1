"""The profiler accounts for every launch, in a summary and in a trace."""

import json
import re
from itertools import pairwise

import pytest

import berth
from support import Classifier, assert_match, call, references


def test_a_profile_accounts_for_each_step(target, tmp_path):
    model, batch = Classifier(), Classifier.batch()
    model.add_module('odd "name"', model.head)
    eager, exact = references(model)
    step = berth.compile(model, batch)
    path = tmp_path / "a trace.json"
    with berth.profile(step, trace=path) as profile:
        losses = [step(*batch), step(*batch)]
        with pytest.raises(berth.BerthError, match="already been started"), berth.profile(step):
            pass
    step(*batch)
    for loss in losses:
        assert_match(*({"loss": x} for x in (loss, call(eager, batch), call(exact, batch))))

    spans = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    runs = [span for span in spans if span["name"] == "train"]
    launches = [span for span in spans if span["name"] != "train"]
    assert len(runs) == 2
    assert sum(span["args"]["flops"] for span in launches) == 2 * step.memory.flops
    assert {span["args"]["phase"] for span in launches} == {"forward", "backward and update"}
    assert {"embed", "norm", "frozen"} <= {span["args"]["module"] for span in launches}
    assert any("support.py:" in span["args"]["source"] for span in launches)
    for before, after in pairwise(launches):
        assert before["ts"] + before["dur"] <= after["ts"] + 1e-6

    summary = str(profile)
    assert "mean over 2 runs" in summary
    assert re.search(rf"100\.0% +{len(launches) // 2} .*all launches", summary)
    assert re.findall(r"GB/s  (\w+)", summary)[2:] == ["kind", "kernel", "module", "source"]
    assert "[6x8] [8x8]" in {span["args"]["shapes"] for span in launches}

    with (
        pytest.raises(berth.BerthError, match="nowhere"),
        berth.profile(step, trace=tmp_path / "nowhere" / "trace.json"),
    ):
        step(*batch)
    with berth.profile(step) as idle:
        pass
    assert "Nothing ran" in str(idle)


def test_only_a_compiled_step_has_a_profile():
    with pytest.raises(berth.BerthError, match="not a Classifier"), berth.profile(Classifier()):
        pass
