"""What `berth import` makes of a file, and what it refuses. Nothing here is built."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from safetensors.torch import load_file, save
from torch import nn

from berth._convert import formats
from berth._convert.command import main
from berth._convert.sizes import Sizes
from berth._convert.trainee import Trainee

LINEAR = "(float[batch, 4] x) => (float[batch, 3] y) { y = MatMul(x, w) }"
W = np.arange(12, dtype=np.float32).reshape(4, 3) / 10


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_of(text, opset=20, **weights):
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> g '
    model = onnx.parser.parse_model(head + text)
    for name, value in ({"w": W} | weights).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def written(model, *flags):
    onnx.save(model, "m.onnx")
    assert main(["m.onnx", "-o", "out", *flags]) == 0
    return Path("out/model.mlir").read_text()


@pytest.fixture
def refusal(capsys):
    def run(model, *flags):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, "m.onnx")
        assert main([model if isinstance(model, str) else "m.onnx", "-o", "out", *flags]) == 1
        assert not Path("out").exists()
        return capsys.readouterr().err

    return run


def trainee_of(path, loss, **bounds):
    source = formats.read(Path(path))
    return Trainee(source, loss, Sizes(source, bounds).largest_inputs())


def test_sizes_keep_their_names_through_arithmetic_on_shapes():
    text = """(float[batch, length, 4] x, float[batch, ?] z) => (float[batch, ?] y) {
        shape = Shape(x)
        rows, columns, width = Split<num_outputs = 3>(shape)
        real = Cast<to = 1>(columns)
        tripled = Mul(real, three)
        whole = Cast<to = 7>(tripled)
        wanted = Concat<axis = 0>(rows, whole)
        product = MatMul(x, w)
        flat = Reshape(product, wanted)
        shift = ReduceMean(z)
        y = Add(flat, shift)
    }"""
    ir = written(
        model_of(text, three=np.float32(3)), "--loss=mse", "--size=batch=2,length=5,z.dim1=7"
    )
    assert "<batch[2] x length[5] x 4 x f32>" in ir
    assert "<batch[2] x z.dim1[7] x f32>" in ir
    assert '<batch[2] x 3 * length[5] x f32> {graph.name = "labels"}' in ir
    assert "three" not in ir


def test_a_size_that_the_model_fixes_is_reported(capsys):
    text = "(float[batch, 3] x) => (float[4, 3] y) { y = Add(x, w) }"
    written(model_of(text), "--loss=mse", "--size=batch=4")
    assert "'batch' does not vary" in capsys.readouterr().out


def test_names_stay_text():
    model, name = model_of(LINEAR), 'a"} \\ $0 §size0§\n%é.b'
    model.graph.initializer[0].name = model.graph.node[0].input[1] = name
    model.graph.input[0].name = model.graph.node[0].input[0] = f"{name}!"
    model.graph.node[0].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    ir = written(model, "--loss=mse", f"--size={name}=2")
    assert ir.count("graph.parameter") == 1
    assert "a_0_size0_.b[2]" in ir
    assert list(load_file("out/weights.safetensors")) == [name]
    assert f"{name}!" in load_file("out/inputs.safetensors")


def test_only_what_looks_learned_trains():
    text = """(float[2, 4] x) => (float[2, 3] y) {
        a = MatMul(x, w)
        b = Mul(a, half)
        c = Add(b, mask)
        y = BatchNormalization(c, scale, bias, mean, variance)
    }"""
    vectors = dict.fromkeys(["scale", "bias", "mean", "variance"], np.ones(3, np.float32))
    mask = np.float32([0, 0, -np.inf])
    ir = written(model_of(text, half=np.float32(0.5), mask=mask, **vectors), "--loss=mse")
    for declared in ('"w" trainable', '"scale" trainable', '"half" frozen', '"mask" frozen'):
        assert f"graph.parameter @{declared}" in ir
    assert 'graph.buffer @"mean"' in ir


def test_a_model_with_its_own_loss_predicts_without_labels():
    text = """(float[2, 4] x, int64[2] labels) => (float loss, float[2, 3] y) {
        y = MatMul(x, w)
        loss = SoftmaxCrossEntropyLoss(y, labels)
    }"""
    entries = [line for line in written(model_of(text)).splitlines() if "func.func" in line]
    assert ["labels" in line for line in entries] == [True, True, False]
    assert "@predict" in entries[2]


@pytest.mark.parametrize(
    ("activation", "loss", "function", "labels"),
    [
        ("Softmax", "cross-entropy", F.cross_entropy, torch.tensor([2, 0])),
        ("Sigmoid", "bce", F.binary_cross_entropy_with_logits, torch.eye(2, 3)),
    ],
)
def test_a_last_activation_is_not_applied_twice(activation, loss, function, labels):
    text = f"(float[2, 4] x) => (float[2, 3] y) {{ z = MatMul(x, w) y = {activation}(z) }}"
    onnx.save(model_of(text), "m.onnx")
    x = torch.randn(2, 4)
    found = trainee_of("m.onnx", loss)(x=x, labels=labels)
    torch.testing.assert_close(found, function(x @ torch.tensor(W), labels))


def test_external_data(refusal):
    Path("published").mkdir()
    options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    onnx.save(model_of(LINEAR), "published/m.onnx", **options)
    assert trainee_of("published/m.onnx", "mse", batch=2).w.tolist() == W.tolist()
    Path("published/m.data").unlink()
    assert "m.data" in refusal("published/m.onnx", "--loss=mse", "--size=batch=2")


def test_a_program_predicts_in_eval_mode():
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), torch.randn(3, 4)
    torch.export.save(torch.export.export(model, (x,)), "m.pt2")
    trainee = trainee_of("m.pt2", "mse").eval()
    [found] = trainee(**trainee.query | {"input": x}).values()
    torch.testing.assert_close(found, model.eval()(x))
    assert trainee._buffers["0.num_batches_tracked"] == 0


def test_one_error_lists_all_that_is_lacking(refusal):
    text = """(float[2, 2] x, int64[2] shape, uint8[2] bytes) => (float[?, ?] y) {
        [first] a = Det(x)
        [second] b = Det(x)
        [fused] c = com.microsoft.FastGelu(x)
        [half] d = Cast<to = 10>(bytes)
        [view] e = Reshape(x, shape)
        y = Sum(a, b, c, d, e)
    }"""
    assert refusal(model_of(text)).splitlines()[1:] == [
        "  Det: 'first', 'second'",
        "  com.microsoft.FastGelu: 'fused'",
        "  the type float16: 'half'",
        "  Reshape with sizes or settings from the values of input 'shape': 'view'",
        "  the type uint8: 'bytes'",
    ]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (LINEAR, "--loss=mse", "'batch' (axis 0 of 'x'); give the largest with --size batch=N"),
        (LINEAR, "--loss=mse --size=bach=2", "did you mean 'batch'?"),
        (LINEAR, "--size=batch=2", "is float32[2, 3], and so no loss; choose one with --loss"),
        (LINEAR.replace("x", "labels"), "--loss=mse --size=batch=2", "has one already"),
        (LINEAR.replace("4", "5"), "--loss=mse --size=batch=2", "node 'y' (MatMul) fails"),
        (LINEAR.replace("(x,", "(z,"), "--loss=mse", "cannot read 'm.onnx'"),
        ("(float[4, 3] x) => (bool[4, 3] y) { y = Less(x, w) }", "--loss=mse", "no gradient"),
    ],
)
def test_a_mistake_is_named(text, flags, message, refusal):
    assert message in refusal(model_of(text), *flags.split())


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("m.mlir", b"func.func @main() { stablehlo.return }", "is StableHLO"),
        ("m.mlirbc", b"ML\xefR\rStableHLO_v1.0.0\0", "is StableHLO"),
        ("m.mlir", b"graph.parameter @w", "'berth train' as it is"),
        ("m.gguf", b"GGUF\3\0\0\0", "is a GGUF file"),
        ("m.onnx", save({"w": torch.ones(1)}), "is a safetensors file"),
        ("m.bin", b"\x80\x02}q\x00.", "is a pickle"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "is a TensorFlow Lite model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", model_of(LINEAR).SerializeToString()[:60], "is cut short"),
        ("m.onnx", b"", "neither ONNX nor .pt2"),
        ("m.pt2", b"PK\3\4", "damaged"),
        ("m/saved_model.pb", b"\x08\x01", "is a TensorFlow SavedModel"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_another_format_is_named(name, contents, message, refusal):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(contents)
    assert message in refusal(Path(name).parts[0])


def test_archives_are_told_apart(refusal):
    torch.save({"w": torch.ones(1)}, "m.pt")
    assert "is a pickle" in refusal("m.pt")
    with zipfile.ZipFile("m.pt", "a") as archive:
        archive.writestr("m/constants.pkl", "")
    assert "is a TorchScript archive" in refusal("m.pt")


def test_nothing_is_replaced(capsys):
    onnx.save(model_of(LINEAR), "m.onnx")
    Path("weights.safetensors").write_text("trained")
    assert main(["m.onnx", "--loss=mse", "--size=batch=2", "-o", "."]) == 1
    assert "would replace 'weights.safetensors'" in capsys.readouterr().err
    assert Path("weights.safetensors").read_text() == "trained"


def test_wrong_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["m.onnx", "--size=batch=0", "-o", "out"])
    assert "no list such as batch=8" in capsys.readouterr().err


def test_the_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install 'berth-compiler[onnx]'" in refusal(model_of(LINEAR))


@pytest.mark.parametrize(
    ("script", "message"),
    [(f'exec {sys.executable} -I -S "$@"', "needs Berth's Python package"), (None, "cannot run")],
    ids=["bare", "absent"],
)
def test_the_driver_names_a_python_that_will_not_do(script, message):
    python = Path("python").absolute()
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    environment = os.environ | {"BERTH_PYTHON": str(python)}
    done = subprocess.run(["berth", "import", "m.onnx"], env=environment, capture_output=True)
    assert done.returncode == 1
    assert message in done.stderr.decode()
