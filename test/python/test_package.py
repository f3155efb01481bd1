"""Installs Berth in each way that the manual gives, and uses it from a temporary folder.

The builds find the objects of the checkout's own in ccache, and the new environments see this one's
PyTorch, so nothing is downloaded.
"""

import os
import platform
import re
import shutil
import site
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import ByT5Tokenizer, LlamaConfig, LlamaForCausalLM

import berth
from manual import ROOT, Reader, blocks_of

BUILD = Path(shutil.which("berth")).parents[1]


def environment_with(folder):
    """This one, without the checkout's Berth, and with `folder`'s programs."""
    others = [x for x in os.environ["PATH"].split(os.pathsep) if not Path(x, "berth").is_file()]
    environment = os.environ | {"PATH": os.pathsep.join([str(folder / "bin"), *others])}
    environment.pop("PYTHONPATH", None)
    # To pip, the second means "no isolation": the backend is here already.
    return environment | {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def new_python(folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return environment_with(folder)


def follow_block_with(words, reader):
    (block,) = (block for block in blocks_of("docs/guide/install.md") if words in block.text)
    reader.follow(block)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the checkout's files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("clone")
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    Reader(folder).shell(
        "git init -q && git add . && "
        "git -c user.name=Test -c user.email=test -c commit.gpgsign=false commit -q -m Test"
    )
    # These two would only build once more what the checkout has built.
    (folder / "dev").unlink()
    (folder / "dev").symlink_to(ROOT / "dev")
    (folder / "build").symlink_to(BUILD)
    return folder


@pytest.fixture(scope="module")
def installed(clone, tmp_path_factory):
    """An environment with a wheel in it."""
    prefix = tmp_path_factory.mktemp("python")
    follow_block_with("pip wheel", Reader(clone, new_python(prefix)))
    return prefix


def assert_needs_no_llvm(driver):
    dynamic = subprocess.check_output(["readelf", "--dynamic", driver], text=True)
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?([\w+]+)", dynamic))
    assert "c" in needed
    assert needed <= {"c", "m", "dl", "pthread", "rt", "ld", "gcc_s", "stdc++"}


def assert_loads_on_glibc_2_34(driver):
    versions = subprocess.check_output(["readelf", "--version-info", driver], text=True)
    if platform.libc_ver()[1] <= "2.36":  # A later one has newer versions of more functions.
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))) <= 34


def test_the_readme(clone, tmp_path):
    reader = Reader(clone, new_python(tmp_path))
    demo, *_, python = reader.read("README.md").read("docs/README.md").printed
    assert re.search(r"step 200/200 +loss 0\.", demo)
    first, *_, last = map(float, re.findall(r"loss (\S+)", python))
    assert last < first


def test_the_wheel_is_small_and_needs_no_llvm(clone, installed):
    (wheel,) = clone.glob("dist/*.whl")
    assert wheel.name.startswith(f"berth_compiler-{berth.__version__}-py3-none-linux_")
    assert wheel.stat().st_size < 8 << 20
    names = zipfile.ZipFile(wheel).namelist()
    assert [name for name in names if not re.match(r"berth(/|_compiler-)", name)] == []
    assert [name for name in names if "__pycache__" in name] == []
    (driver,) = installed.glob("lib/python*/site-packages/berth/bin/berth")
    assert_needs_no_llvm(driver)
    assert_loads_on_glibc_2_34(driver)
    assert_needs_no_llvm(driver.with_name("libberth_rules.so"))
    assert_loads_on_glibc_2_34(driver.with_name("libberth_rules.so"))


def test_the_wheel_works_outside_the_checkout_without_being_activated(installed, tmp_path):
    script = (
        "import berth, torch; "
        "model = torch.nn.Linear(3, 1); model.forward = lambda x: (model.weight * x).sum(); "
        "loss = berth.compile(model, (torch.ones(3),))(torch.full([3], 2.0)); "
        "print(berth.__file__, model.weight.grad.tolist())"
    )
    reader = Reader(tmp_path, environment_with(tmp_path))
    file, gradient = reader.shell(f"{installed}/bin/python -c '{script}'").strip().split(" ", 1)
    assert Path(file).is_relative_to(installed)
    assert gradient == "[[2.0, 2.0, 2.0]]"

    assert reader.shell(f"{installed}/bin/berth --version") == f"berth {berth.__version__}\n"
    passes = f"{installed}/bin/berth-opt docs/examples/transformer.mlir --differentiate"
    assert "graph.backward" in reader.shell(passes)
    reader.shell(f"{installed}/bin/berth compile docs/examples/transformer.mlir -o generated")
    for name in ("runtime/berth.h", "runtime/cpu/Matmul.cpp"):
        assert (tmp_path / "generated" / name).read_text() == (ROOT / name).read_text()


def test_the_wheel_is_typed(installed, tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-torch.*,numpy.*]\nfollow_imports = skip\n")
    (tmp_path / "user.py").write_text(
        "import berth, torch\nsize: str = berth.plan(torch.nn.ReLU(), (), budget=1.5).total_bytes\n"
    )
    found = Reader(tmp_path, environment_with(installed)).shell(
        "python -m mypy user.py", fails=True
    )
    assert re.findall(r"\[([\w-]+)\]$", found, re.MULTILINE) == ["assignment", "arg-type"], found


def test_cmake_finds_the_wheel(installed, tmp_path):
    reader = Reader(tmp_path, environment_with(installed))
    reader.shell("cmake -S docs/examples/embed -B build")
    assert f"Berth_DIR:PATH={installed}/" in (tmp_path / "build/CMakeCache.txt").read_text()
    assert (tmp_path / "build/berth/transformer/transformer.h").is_file()


def test_installing_from_a_git_url(clone, tmp_path):
    environment = new_python(tmp_path / "python")
    follow_block_with("git+file", Reader(clone, environment))
    reader = Reader(tmp_path, environment)
    assert reader.shell("command -v berth") == f"{tmp_path}/python/bin/berth\n"
    assert "trainable weights" in reader.shell("berth plan docs/examples/transformer.mlir")


def test_writing_a_lit_test_with_the_installed_tools(clone, tmp_path):
    follow_block_with("cmake --install", Reader(clone, os.environ | {"HOME": str(tmp_path)}))
    prefix = (tmp_path / ".local").rename(tmp_path / "moved here")
    environment = environment_with(prefix)
    tools = Path(re.search(r"BERTH_LIT:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]).parent
    # Conda keeps FileCheck in libexec.
    environment["PATH"] += f"{os.pathsep}{tools}{os.pathsep}{tools}/../libexec/llvm"
    (tmp_path / "build").symlink_to(BUILD)
    Reader(tmp_path, environment).read("docs/guide/lit.md")


def put_a_tiny_model(folder):
    """As SmolLM2 is published: in bf16, with a tied head."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}
    config = LlamaConfig(vocab_size=384, initializer_range=0.3, eos_token_id=None, **sizes, **heads)
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
    ByT5Tokenizer().save_pretrained(folder)


def put_smollm(folder):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder.symlink_to(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


@pytest.mark.parametrize(
    "put_model", [put_a_tiny_model, pytest.param(put_smollm, marks=pytest.mark.published)]
)
def test_embedding_with_the_installed_cmake_package(put_model, clone, tmp_path):
    follow_block_with("cmake --install", Reader(clone, os.environ | {"HOME": str(tmp_path)}))
    prefix = (tmp_path / ".local").rename(tmp_path / "moved here")
    assert_needs_no_llvm(prefix / "bin/berth")

    folder = tmp_path / "application"
    folder.mkdir()
    environment = environment_with(prefix)
    if ccache := shutil.which("ccache"):
        environment |= {"CMAKE_CXX_COMPILER_LAUNCHER": ccache, "CCACHE_BASEDIR": str(folder)}
    put_model(folder / "smollm")
    shutil.copy(
        BUILD / "bin/libberth_rules.so", prefix / "bin"
    )  # For the checkout's Python package.
    reader = Reader(folder, environment | {"PYTHONPATH": str(ROOT / "tools/python")})
    *_, application, peft = reader.read("docs/guide/embedding.md").printed
    print(application[-400:], peft[-200:])
    ours, theirs = (re.search(r"has loss (\S+)\n(generated.*)", x) for x in (application, peft))
    assert float(ours[1]) == pytest.approx(float(theirs[1]), rel=1e-4)
    assert ours[2] == theirs[2]
    assert float(ours[1]) < float(re.search(r"step 1 +loss (\S+)", application)[1]) - 0.1

    # The run that was cancelled and resumed has the bits of one that was not.
    stopped, last = re.findall(r"saved after step (\d+)", application)
    assert int(stopped) + 24 == int(last) < 100_000
    reader.shell(f"mv adapter resumed && rm run.safetensors && build/lora smollm texts.ids {last}")
    reader.shell("diff -r adapter resumed")

    # A build compiles the model again when it has changed, and only then.
    build = "cmake --build build --parallel 2"
    assert "Compiling the model" not in reader.shell(f"touch program/model.mlir && {build}")
    model = folder / "program/model.mlir"
    text = model.read_text()
    model.write_text(text.replace('norm.weight" frozen', 'norm.wieght" frozen', 1))
    assert "did you mean" in reader.shell(build, fails=True)
    model.write_text(text.replace("lora_alpha", "lora_gamma"))
    reader.shell(f"{build} && build/lora smollm texts.ids 0")
    assert "lora_gamma" in (folder / "adapter/adapter_config.json").read_text()
