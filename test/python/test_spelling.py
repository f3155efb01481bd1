"""A misspelt name gets a suggestion."""

import inspect

import pytest
import torch

import berth
from support import Classifier

FUNCTIONS = [x for name in berth.__all__ if inspect.isfunction(x := getattr(berth, name))]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_misspelt_keyword(function):
    *_, last = inspect.signature(function).parameters
    with pytest.raises(berth.BerthError, match=f"no option '{last}x'; did you mean '{last}'"):
        function(**{f"{last}x": 1})


def test_a_keyword_like_none_gets_the_list():
    with pytest.raises(berth.BerthError, match=r"no option 'fullgraph'; it takes .*budget"):
        berth.compile(Classifier(), Classifier.batch(), fullgraph=True)


def test_a_misspelt_input():
    tokens, labels = Classifier.batch()
    step = berth.compile(Classifier(), {"tokens": tokens, "labels": labels})
    with pytest.raises(berth.BerthError, match="did you mean 'labels'"):
        step(tokens=tokens, lables=torch.zeros_like(labels))
