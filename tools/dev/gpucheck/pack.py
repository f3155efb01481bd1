"""Packs all that is needed to check Berth on a machine with a GPU, no LLVM and no network.

    ./dev gpu-check FOLDER

Copy the folder there, and run `python check.py` in it.
"""

import argparse
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PACKED = (
    *("tools/python", "tools/dev/bench", "tools/dev/gpucheck", "test/python", "test/simulator"),
    *("runtime", "docs", "README.md", "pyproject.toml"),
)


def pack(folder: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__", "*.png")
    for name in PACKED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=ignore)
        else:
            shutil.copy(ROOT / name, folder / name)
    (folder / "tools/dev/gpucheck/check.py").rename(folder / "check.py")
    (programs := folder / "tools/python/berth/bin").mkdir()
    for name in ("berth", "libberth_rules.so"):
        built = Path(shutil.which("berth") or "berth").with_name(name)
        subprocess.run(["strip", "-o", programs / name, built], check=True)
    # They lie where the driver looks for them: among Python's packages.
    frontend = distribution("nvidia-cudnn-frontend")
    for file in frontend.files or ():
        if file.parts[0] == "include" or "LICENSE" in file.name:
            target = folder / "tools/python/include" / Path(*file.parts[1:])
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(file.locate()), target)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="new, or empty")
    folder: Path = parser.parse_args().folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        parser.error(f"{folder} exists, and is not an empty folder")
    pack(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"{folder} holds {size / (1 << 20):.1f} MiB; run `python check.py` in it")


if __name__ == "__main__":
    main()
