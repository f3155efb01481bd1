"""The peers that pin a PyTorch of their own, and so run in an environment of their own."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter

_LIKE_OURS = [f"{name}=={version(name)}" for name in ("transformers", "peft")]
REQUIREMENTS = {
    "ExecuTorch": ["executorch==1.6.*", "torchvision", *_LIKE_OURS],
    # Its last release reads no newer ONNX files.
    "ONNX Runtime": ["onnxruntime-training-cpu==1.19.*", "onnx<1.17", "torchvision", *_LIKE_OURS],
    "Unsloth": ["unsloth==2026.10.*"],
}

SCRIPTS = {
    "ExecuTorch": Path(__file__).with_name("measure_executorch.py"),
    "ONNX Runtime": Path(__file__).with_name("measure_onnxruntime.py"),
}

Step = Callable[[], float]
"""Gives the loss."""


class EndedError(Exception):
    """A contestant's process has failed."""


def python_of(peer: str) -> Path:
    """Installs the peer on first use, which takes some GiB."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "berth/peers" / peer.lower().replace(" ", "-")
    python, installed = folder / "bin/python", folder / "installed"
    if not installed.exists():
        print(f"Installing {peer} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS[peer]], check=True)
        installed.touch()
    return python


def exported(peer: str, workload: str) -> Path:
    """The folder for `serve`."""
    python, script = python_of(peer), SCRIPTS[peer]
    key = sha256(script.read_bytes() + script.with_name("workloads.py").read_bytes()).hexdigest()
    folder = python.parents[1] / "exports" / f"{workload}-{key[:8]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        draft = Path(mkdtemp(dir=folder.parent))
        command: list[str | Path] = [python, script, "export", workload, draft]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            errors = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", done.stderr)
            shutil.rmtree(draft)
            raise EndedError(errors[-1] if errors else f"status {done.returncode}")
        draft.rename(folder)
    return folder


def _status_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def main(export: Callable[[str, Path], int], load: Callable[[Path, int], Step]) -> None:
    """`export WORKLOAD FOLDER`, or `serve FOLDER THREADS`, which answers as standalone.c does. Its
    peak leaves out what the process held before it loaded the model. `export` gives the bytes of
    the weights and the optimizer's state."""
    command, first, second = sys.argv[1:]
    if command == "export":
        Path(second, "persistent_bytes").write_text(str(export(first, Path(second))))
        return
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = _status_bytes("VmRSS")
    step = load(Path(first), int(second))
    for _ in sys.stdin:
        start = perf_counter()
        loss = step()
        print(perf_counter() - start, loss, _status_bytes("VmHWM") - before, flush=True)
