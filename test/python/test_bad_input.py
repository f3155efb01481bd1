"""The driver on files that are too large, oddly saved or oddly named, and on a full disk."""

import json
import resource
import struct
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

MATRIX = "tensor<8x8xf32>"
TABLE = "id,lower,upper,size\na,0,1,3\nb,0,2,2\nc,1,3,2\nd,2,3,3\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(*lines, tensor=MATRIX):
    """Each line makes %v1, %v2, ... from the one before, which it calls X."""
    body = [
        f"%v{i + 1} = graph.{line.replace('X', f'%v{i}')} : {tensor}"
        for i, line in enumerate(lines)
    ]
    axes = list(range(tensor.count("x")))
    return "\n".join(
        [
            f'graph.parameter @w trainable : {tensor} = dense<1.0> // A comment: ((( "',
            "func.func @train() -> tensor<f32> {",
            f"%v0 = graph.read @w : {tensor}",
            *body,
            f"%loss = graph.sum %v{len(lines)} over {axes} : {tensor}",
            "return %loss : tensor<f32>\n}\n",
        ]
    )


def berth(*arguments, **limits):
    """By default, in 1 GiB and 60 seconds of CPU."""

    def restrict():
        for name, most in ({"AS": 1 << 30, "CPU": 60} | limits).items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))

    command = ["berth", *arguments]
    return subprocess.run(command, preexec_fn=restrict, capture_output=True, text=True)


def output_of(*arguments):
    done = berth(*arguments, AS=resource.RLIM_INFINITY, CPU=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_refused(done, message):
    assert done.returncode == 1, done.stderr
    assert message in done.stderr
    assert len(done.stderr) < 2000
    assert not list(Path().glob("*out*"))


def doubling_aliases(count):
    return "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}, #a{i}]\n" for i in range(count))


HUGE = f"tensor<{1 << 20}x{1 << 20}xf32>"
BAD_MODELS = {
    "must have static shape": lambda: model(tensor="tensor<?x8xf32>"),
    "expected a tensor with a static shape": lambda: model(tensor="tensor<?x8xf32>").replace(
        " = dense<1.0>", ""
    ),
    "4:7: error: custom op 'graph.frobnicate' is unknown": lambda: model("frobnicate X"),
    "4:7: error: graph.save may not appear": lambda: model("save X"),
    "a tensor may have 2^40 elements": lambda: model(tensor=f"tensor<{1 << 32}x{1 << 32}xf32>"),
    "has more than 8 axes": lambda: model(tensor=f"tensor<{'1x' * 9}f32>"),
    "4:7: error: with this op, a step passes": lambda: model("matmul X, X", tensor=HUGE),
    "the limit of 2^56 bytes": lambda: model(*["sin X"] * 20_000, tensor=HUGE),
    "the limit of 1,000,000 ops": lambda: model(*["sin X"] * 1_000_000),
    "1:262: error: brackets nest deeper": lambda: "#a = " + "[" * 1_000_000,
    "258:10: error: brackets nest deeper": lambda: (
        "#a0 = 1\n" + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(100_000))
    ),
    "error: an alias stands for more than": lambda: doubling_aliases(60),
    "cannot hold an affine_map": lambda: f"#a = affine_map<(i) -> ({'-' * 1_000_000}i)>",
}


@pytest.mark.parametrize("message", BAD_MODELS)
def test_a_model_past_a_limit_is_refused_where_it_passes(message):
    Path("bad.mlir").write_text(BAD_MODELS[message]())
    done = berth("compile", "bad.mlir", "-o", "out")
    assert_refused(done, message)
    assert done.stderr.startswith("bad.mlir:")


@pytest.mark.parametrize("command", ["compile", "pack"])
def test_an_endless_file_is_refused(command):
    assert_refused(berth(command, "/dev/zero", "-o", "out"), "larger than the limit of 256.0 MiB")


def test_a_table_past_a_limit_is_refused():
    Path("long.csv").write_text(TABLE + "".join(f"{i},0,1,1\n" for i in range(1_000_000)))
    assert_refused(berth("pack", "long.csv", "-o", "out"), "long.csv:1000002: the table has more")
    Path("wide.csv").write_text(TABLE + "," * 50_000_000)
    assert_refused(berth("pack", "wide.csv", "-o", "out"), "wide.csv:6: the row has more")


@pytest.mark.parametrize("name", ["big.safetensors", "big.safetensors.index.json"])
def test_an_oversized_header_is_not_read(name):
    Path("model.mlir").write_text(model())
    with Path(name).open("wb") as file:
        file.write(struct.pack("<Q", 8 << 30))
        file.truncate(9 << 30)
    save_file({}, "data")
    done = berth("train", "model.mlir", "--data=data", f"--weights={name}", "--save=out")
    assert_refused(done, f"'{name}' is")


LONG_MODELS = {
    "reversals": lambda: model(*["reverse X axis 0", "transpose X [1, 0]"] * 15_000),
    "a recurrence": lambda: model(*["matmul X, %v0"] * 3000),
    "parts": lambda: model(f"concat {', '.join(['X'] * 20_000)} axis 0").replace(
        f"axis 0 : {MATRIX}\n%loss = graph.sum %v1 over [0, 1] : {MATRIX}",
        f"axis 0 : {', '.join([MATRIX] * 20_000)}\n"
        "%loss = graph.sum %v1 over [0, 1] : tensor<160000x8xf32>",
    ),
}


@pytest.mark.parametrize("name", LONG_MODELS)
def test_a_long_chain_does_not_exhaust_the_stack(name):
    Path("long.mlir").write_text(LONG_MODELS[name]())
    done = berth("compile", "long.mlir", "-o", "out", STACK=1 << 20)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "command", ["compile model.mlir -o out", "plan model.mlir --html out", "pack table.csv -o out"]
)
def test_a_full_disk_leaves_nothing(command):
    Path("model.mlir").write_text(model())
    Path("table.csv").write_text(TABLE + "".join(f"{i},0,1,1\n" for i in range(200)))
    assert_refused(berth(*command.split(), FSIZE=1024), "File too large")


AS_PEOPLE_SAVE_IT = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines at the end": lambda text: (text + "\n \n\n").encode(),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it_gives_the_same_result(form):
    results = []
    for save in (str.encode, AS_PEOPLE_SAVE_IT[form]):
        Path("model.mlir").write_bytes(save(model("tanh X", "matmul X, X")))
        Path("table.csv").write_bytes(save(TABLE))
        output_of("pack", "table.csv", "-o", "placed.csv")
        results.append((output_of("plan", "model.mlir", "--json"), Path("placed.csv").read_text()))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (TABLE.encode("utf-16"), "save it as UTF-8"),
        (TABLE.replace(",", ";").encode(), "with commas between"),
        (("Buffers, by size\n" + TABLE).encode(), "the first row needs id"),
    ],
)
def test_a_table_in_another_form_is_refused_with_the_cause(saved, cause):
    Path("table.csv").write_bytes(saved)
    assert_refused(berth("pack", "table.csv", "-o", "placed.csv"), cause)


NAME = '*/ "); $(touch out) `touch out` ${x} %s%n {0} </script> ??/ 重み\n#error\\'


@pytest.mark.parametrize("simulated", [False, True])
def test_names_stay_text_and_paths_may_hold_anything(simulated, request, monkeypatch):
    quoted = '"' + "".join(f"\\{byte:02X}" for byte in NAME.encode()) + '"'
    folder = Path("données 模型 $x's (1)").resolve()
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    path = folder / "my model.mlir"
    path.write_text(
        f"graph.parameter @{quoted} trainable : tensor<2x1xf32>\n"
        f'func.func @"t{quoted[1:]}(%i: tensor<1xi64> {{graph.name = {quoted}}})'
        " -> tensor<f32> {\n"
        f"%w = graph.read @{quoted} : tensor<2x1xf32>\n"
        f"%e = graph.embedding %w, %i : tensor<2x1xf32>, tensor<1xi64>"
        f" loc({quoted}({quoted}:1:1))\n"
        "%loss = graph.sum %e over [0, 1] : tensor<1x1xf32>\nreturn %loss : tensor<f32>\n}\n"
    )
    flags = ["--optimizer=sgd"]
    if simulated:
        request.getfixturevalue("simulator")
        flags.append("--target=cuda")
    report = json.loads(output_of("plan", path, "--json", "--html", folder / "page", *flags))
    assert [entry["name"] for entry in report["entries"]] == [f"t{NAME}"]
    assert "</script> ??/" not in (folder / "page").read_text()
    output_of("compile", path, "-o", folder / "source", *flags)
    assert "touch" not in (folder / "source/CMakeLists.txt").read_text()

    save_file({NAME: torch.tensor([[3.0], [5.0]])}, folder / "weights")
    save_file({NAME: torch.tensor([1])}, folder / "data")
    files = [f"--{name}={folder / name}" for name in ("weights", "data", "save", "profile")]
    output_of("train", path, *flags, *files, "--steps=1", "--lr=1")
    assert load_file(folder / "save")[NAME].tolist() == [[3], [4]]
    assert json.loads((folder / "profile").read_text())
    assert not list(Path().rglob("out"))
