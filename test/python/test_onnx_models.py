"""What `berth import` writes, `berth train` trains with PyTorch's gradients."""

import subprocess
import warnings

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

from berth._convert.command import main
from manual import Reader
from support import assert_match, gradients, in_f64, references

TOKENS = "input_ids", "attention_mask", "token_type_ids"


@pytest.fixture
def whole_models(request):
    if not request.config.getoption("--onnx"):
        pytest.skip("needs --onnx=all")


def export_onnx(model, inputs, path, axes, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            dynamo=False,
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, axes),
            training=torch.onnx.TrainingMode.PRESERVE,
            **options,
        )
    return path


def imported(path, folder, *flags):
    assert main([str(path), "-o", str(folder), *flags]) == 0
    return folder


def train(folder, batch, *flags):
    """The checkpoint of a run on one batch, and what it printed."""
    save_file({name: x.clone() for name, x in batch.items()}, folder / "data.safetensors")
    files = "--weights", "weights.safetensors", "--data", "data.safetensors"
    saving = "--save", "run.safetensors", "--overwrite"
    command = ["berth", "train", "model.mlir", *files, *saving, "--no-shuffle", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return load_file(folder / "run.safetensors"), done.stdout


def assert_gradients_match(folder, model, batch, loss_of):
    """Returns the checkpoint, and the model after eager's step."""
    checkpoint, _ = train(folder, batch, "--optimizer=none", "--steps=1")
    weights, parameters = load_file(folder / "weights.safetensors"), dict(model.named_parameters())
    ours = {}
    for name, weight in weights.items():
        gradient = checkpoint.get(f"{name}.grad")
        if gradient is not None and name not in parameters:  # Exporters transpose and rename these.
            name = next(x for x, p in parameters.items() if torch.equal(p, weight.T))
            gradient = gradient.T
        if gradient is not None:
            ours[name] = gradient
    eager, exact = references(model)
    loss_of(eager, **batch).backward()
    loss_of(exact, **in_f64(batch)).backward()
    assert_match(ours, gradients(eager), gradients(exact))
    return checkpoint, eager


def assert_loss_falls(folder, batch, rate):
    _, log = train(folder, batch, "--steps=5", f"--lr={rate}", "--eval-data=data.safetensors")
    losses = [float(line.split("loss")[1].split()[0]) for line in log.splitlines() if "lr" in line]
    assert losses[-1] < 0.9 * losses[0], log


def classification_loss(model, x, labels):
    return F.cross_entropy(model(x), labels)


def encoder_loss(model, labels, **tokens):
    return F.mse_loss(model(**tokens).last_hidden_state, labels)


def padded_tokens(config):
    mask = (torch.arange(11) < torch.tensor([[11], [7], [3]])).long()
    ids, types = torch.randint(config.vocab_size, (3, 11)), torch.randint(2, (3, 11))
    labels = torch.randn(3, 11, config.hidden_size)
    return dict(zip(TOKENS, (ids, mask, types), strict=True)) | {"labels": labels}


class Encoder(nn.Module):
    """Computes shapes, positions and a mask from the sizes of its input."""

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(13, 8), nn.Embedding(20, 8)
        self.first, self.second = nn.LayerNorm(8), nn.LayerNorm(8)  # The file holds one's weights.
        self.mix, self.head = nn.Linear(8, 24), nn.Linear(8, 5)

    def forward(self, x):
        rows, length = x.shape
        hidden = self.first(self.tokens(x) + self.places(torch.arange(length).expand(rows, -1)))
        q, k, v = self.mix(hidden).view(rows, length, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        hidden = self.second(hidden + F.gelu(mixed.transpose(1, 2).reshape(rows, length, -1)))
        return self.head(hidden / length)


def test_a_transformer_trains_below_its_bounds(tmp_path):
    model, axes = Encoder(), {0: "batch", 1: "sequence"}
    path = export_onnx(model, {"x": torch.randint(13, (2, 3))}, tmp_path / "m.onnx", axes)
    folder = imported(path, tmp_path / "m", "--loss=cross-entropy", "--size=batch=9,sequence=9")
    assert "<batch[9] x sequence[9] x 5 x f32>" in (folder / "model.mlir").read_text()
    batch = {"x": torch.randint(13, (3, 7)), "labels": torch.randint(5, (3, 7))}
    batch["labels"][0, 2:] = -100
    assert_gradients_match(
        folder, model, batch, lambda model, x, labels: F.cross_entropy(model(x).mT, labels)
    )


def test_a_program_trains_with_its_ties_and_statistics(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    sizes = [{0: torch.export.Dim("batch", max=8)}]
    program = torch.export.export(model, (torch.randn(3, 4),), dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "m.pt2")
    folder = imported(tmp_path / "m.pt2", tmp_path / "m", "--loss=bce")
    checkpoint, eager = assert_gradients_match(
        folder,
        model,
        {"input": torch.randn(5, 4), "labels": torch.rand(5, 4)},
        lambda model, input, labels: F.binary_cross_entropy_with_logits(model(input), labels),
    )
    for name, buffer in eager.named_buffers():
        torch.testing.assert_close(checkpoint[name], buffer)


def test_the_page_can_be_followed(tmp_path):
    assert Reader(tmp_path).read("docs/guide/onnx.md").printed


@pytest.mark.usefixtures("whole_models")
def test_minilm_as_published(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    folder = imported(path, tmp_path / "m", "--loss=mse", "--size=batch_size=4,sequence_length=32")
    batch = padded_tokens(model.config)
    assert_gradients_match(folder, model, batch, encoder_loss)
    assert_loss_falls(folder, batch, 1e-4)


@pytest.mark.usefixtures("whole_models")
def test_resnet(tmp_path):
    from torchvision.models import resnet18

    model, images = resnet18(num_classes=10), {"x": torch.randn(6, 3, 64, 64)}
    path = export_onnx(model, images, tmp_path / "m.onnx", {0: "batch"}, do_constant_folding=False)
    folder = imported(path, tmp_path / "m", "--loss=cross-entropy", "--size=batch=8")
    batch = images | {"labels": torch.randint(10, (6,))}
    before = load_file(folder / "weights.safetensors")
    model.load_state_dict(before, strict=False)  # Exporting has moved the statistics.
    checkpoint, eager = assert_gradients_match(folder, model, batch, classification_loss)
    torch.testing.assert_close(checkpoint["bn1.running_mean"], eager.bn1.running_mean)
    assert_loss_falls(folder, batch, 1e-4)
