"""What comes out of a step beside its loss, and optimizers that other libraries wrap."""

import collections
import copy
import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from berth import BerthError
from support import Formula, llama, token_batch

Named = collections.namedtuple("Named", "loss accuracy")


def classifier(pack):
    def forward(self, x, labels=None):
        logits = self.layers(x)
        if labels is None:
            return {"logits": logits, "best": (logits.argmax(1),)}
        return pack(F.cross_entropy(logits, labels), (logits.argmax(1) == labels).float().mean())

    return Formula(forward, layers=nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)))


def batch(rows=8):
    return {"x": torch.randn(rows, 4), "labels": torch.randint(3, (rows,))}


@pytest.mark.parametrize(
    ("pack", "name"),
    [
        (lambda loss, x: (loss, x, x.expand(2)), "output1"),
        (lambda loss, x: (loss, {"accuracy": x}), "accuracy"),
        (lambda loss, x: {"labels": x, "loss": loss, "note": "text"}, "labels"),
        (lambda loss, x: {"loss": loss, "more": {"accuracy": x}}, "more.accuracy"),
        (Named, "accuracy"),
    ],
)
def test_metrics(pack, name):
    model, inputs = classifier(pack), batch()
    eager = copy.deepcopy(model)
    eager.function = classifier(lambda *both: both).function
    step = berth.compile(model, inputs, evaluate=True)
    assert step.metrics == {}
    for run, mode in (step, eager.train), (step.evaluate, eager.eval):
        loss, accuracy = mode()(**inputs)
        torch.testing.assert_close([run(**inputs), step.metrics], [loss, {name: accuracy}])


def test_a_second_loss_trains_nothing(target):
    model = Formula(lambda self, x: (self.a * x, self.b * x), a=torch.ones(()), b=torch.ones(()))
    step = berth.compile(model, (torch.ones(()),))
    step(torch.tensor(3.0))
    assert (step.metrics, model.a.grad, model.b.grad) == ({"output1": 3}, 3, None)


def test_a_metric_that_does_not_import_stops_no_training():
    model = classifier(lambda loss, x: {"loss": loss, "odd": x.lgamma()})
    with pytest.warns(match="(?s)step.metrics stays empty.*lgamma"):
        step = berth.compile(model, batch())
    assert step(**batch()) > 0


def test_predictions_follow_the_weights(target):
    model = classifier(lambda loss, _: loss)
    options = {"optimizer": torch.optim.SGD(model.parameters(), 0.5), "dynamic": True}
    step = berth.compile(model, batch(), predict={"x": torch.randn(20, 4)}, **options)
    for rows in 20, 1:
        step(**batch(5))
        x = torch.randn(rows, 4)
        torch.testing.assert_close(step.predict(x=x), copy.deepcopy(model).eval()(x=x))
    assert model.training and list(step.memory.entries) == ["train", "predict"]
    with pytest.raises(BerthError, match="at most 20"):
        step.predict(x=torch.randn(21, 4))


def test_predictions_of_a_language_model():
    model, inputs = llama(), token_batch()
    prompt = {"input_ids": inputs["input_ids"][:2, :5]}
    step = berth.compile(model, inputs, predict=prompt)
    torch.testing.assert_close(step.predict(**prompt).logits, model(**prompt).logits)


def test_a_step_that_cannot_predict():
    with pytest.raises(BerthError, match="predict=example"):
        berth.compile(classifier(lambda loss, _: loss), batch()).predict(x=torch.ones(8, 4))


def test_an_export_has_metrics_and_predictions(tmp_path):
    berth.export(classifier(Named), batch(), tmp_path, predict={"x": torch.randn(2, 4)})
    text = (tmp_path / "model.mlir").read_text()
    assert '{graph.name = "accuracy"}' in text and '{graph.name = "logits"}' in text
    report = json.loads(
        subprocess.check_output(["berth", "plan", tmp_path / "model.mlir", "--json"])
    )
    assert [entry["name"] for entry in report["entries"]] == ["train", "predict"]


def test_accelerate_ends_a_short_group_and_counts_its_steps():
    from accelerate import Accelerator

    model = Formula(lambda self, x: (self.w * x).mean(), w=torch.zeros(()))
    accelerator = Accelerator(gradient_accumulation_steps=2, cpu=True)
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    loader = torch.utils.data.DataLoader(torch.tensor([2.0, 4.0, 8.0]))
    optimizer, schedule, loader = accelerator.prepare(optimizer, schedule, loader)
    with pytest.raises(BerthError, match="pass accumulate=2"):
        berth.plan(model, (torch.ones(1),), optimizer=optimizer)
    step = berth.compile(model, (torch.ones(1),), optimizer=optimizer, accumulate=2)
    for x in loader:
        with accelerator.accumulate(model):
            step(x)
            schedule.step()
    assert (model.w, schedule.get_last_lr(), step.pending) == (-3 - 0.5 * 8, [0.25], 0)
