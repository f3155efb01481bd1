"""`berth run` and `berth train` on exported folders give what eager gives for all the samples."""

import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

import berth

BATCH, LENGTH, SAMPLES, CLASSES = 4, 6, 11, 5


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, tokens, labels=None):
        logits = self.head(self.layer(self.embed(tokens)))
        if labels is None:
            return {"logits": logits}
        is_right = logits.argmax(-1) == labels
        return {
            "loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten()),
            "accuracy": is_right.sum() / (labels != -100).sum(),
            "right_per_text": is_right.sum() / len(tokens),
            "right": is_right.sum(),
        }


def scalars_in(text):
    return {name: float(value) for name, value in re.findall(r"(\w+) (-?\d[\d.e-]*)", text)}


def driver(*words):
    done = subprocess.run(["berth", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=[False, True], ids=["fixed", "dynamic"])
def exported(request, tmp_path_factory):
    """The labels are uneven, and the second batch has none."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("run")
    model = Tagger()
    tokens = torch.randint(20, (SAMPLES, LENGTH))
    labels = torch.randint(CLASSES, tokens.shape).masked_fill(torch.rand(tokens.shape) < 0.4, -100)
    labels[BATCH : 2 * BATCH] = -100
    first = {"tokens": tokens[:BATCH], "labels": labels[:BATCH]}
    query = {"tokens": first["tokens"]}
    berth.export(model, first, folder, evaluate=True, predict=query, dynamic=request.param)
    save_file({"tokens": tokens.to(torch.uint8), "labels": labels.int()}, folder / "data")
    return folder, model, tokens, labels


def test_predictions_are_eagers_for_every_sample(exported):
    folder, model, tokens, _ = exported
    driver("run", folder, "--entry=predict", "--data", folder / "data", "-o", folder / "out")
    torch.testing.assert_close(load_file(folder / "out"), model(tokens))


def test_scalars_are_eagers_on_the_joined_batch(exported):
    folder, model, tokens, labels = exported
    printed = driver(
        "run", folder, "--entry=evaluate", "--data", folder / "data", "-o", folder / "out"
    )
    expected = model(tokens, labels)
    torch.testing.assert_close(load_file(folder / "out"), expected)
    assert "mean of the batches" not in printed
    for name, value in expected.items():
        assert scalars_in(printed)[name] == pytest.approx(value.item(), rel=1e-5)


@pytest.mark.parametrize("exported", [False], indirect=True, ids=["fixed"])
def test_training_shows_the_metrics(exported):
    folder, model, tokens, labels = exported
    shown = scalars_in(driver("train", folder))
    for name, value in model(tokens[:BATCH], labels[:BATCH]).items():
        assert shown[name] == pytest.approx(value.item(), rel=1e-5)


def test_nothing_that_is_written_names_a_folder_of_this_machine(exported):
    folder = exported[0]
    driver("compile", folder, "-o", folder / "source")
    assert "test_run.py" in (folder / "source/model.cpp").read_text()
    for file in [folder / "model.mlir", *(folder / "source").glob("*.*")]:
        assert not re.search(r'["\s(]/\w+/\w', file.read_text()), file
