"""Runs each fuzzer for a while, from seeds that the tests and docs supply. `./dev fuzz` calls it.

What a run has learnt stays in the build folder for the next, beside any input that failed.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def models():
    for file in [*ROOT.glob("test/lit/**/*.mlir"), *ROOT.glob("docs/examples/*.mlir")]:
        for case in file.read_text().split("// -----"):
            yield re.sub(r"(?m)^\s*//.*\n", "", case).encode()


def extreme_models():
    """Changing bytes seldom keeps a model valid, so each op's numbers are tried at their ends."""
    yield from models()
    for example in re.findall(
        r"(?s)```mlir\n(%.*?)```", (ROOT / "docs/reference/ir.md").read_text()
    ):
        for op in re.split(r"\n(?=%)", example):
            head, _, types = op.rpartition(" : ")
            types = re.findall(r"tensor<.*?>", types.partition(" to ")[0])
            names = re.findall(r"%\w+", head)[1:]
            types += types[-1:] * len(names)
            arguments = ", ".join(
                f"{n}: {t}" for n, t in dict(zip(names, types, strict=False)).items()
            )
            for number in re.finditer(r"(?<=[ \[])-?\d+(?![\w.])", op):
                for end in (0, -1, 2**31, 2**39, 2**62, 2**63 - 1, -(2**63)):
                    body = f"{op[: number.start()]}{end}{op[number.end() :]}"
                    kind = 'attributes {graph.entry = "evaluate"}'
                    yield f"func.func @f({arguments}) {kind} {{\n{body}\nreturn\n}}".encode()


def safetensors():
    yield from (file.read_bytes() for file in ROOT.glob("test/lit/**/*.safetensors"))
    header = rb'{"__metadata__":{"\ud83d\ude00":"\n"},"a":{"dtype":"I8","shape":[2,1],'
    header += b'"data_offsets":[0,2]}}'
    yield len(header).to_bytes(8, "little") + header + b"12"
    yield b'{"metadata": {"total_size": [2]}, "weight_map": {"a": "b.safetensors"}}'


def tables():
    yield b"id,lower,upper,size\na,0,1,3\nb,0,2,2\nc,1,3,2\nd,2,3,3\n"
    yield b'\xef\xbb\xbfTitle\r\nSize;ID;upper;lower\r\n 8 ;"a;""b""\n";9223372036854775807;-5\r\n'
    yield "id\tlower\tupper\tsize\né\t0\t1\t1152921504606846976\n".encode("utf-16")


def sizes():
    yield from (b"1073741824", b"512MiB", b"1.5 GB", b"8388607.9 TiB")


SEEDS = {"Safetensors": safetensors, "Table": tables, "Size": sizes, "Model": extreme_models}


def words_of_models():
    reference = (ROOT / "docs/reference/ir.md").read_text()
    words = {*re.findall(r"graph\.\w+", reference), "0x", "1x", "bf16", "f64", "i1", "i8", "-1"}
    words |= {"piece(", "headroom(", " floordiv ", "n[8]"}
    return "".join(f'"{word}"\n' for word in sorted(words | {"2147483648", str(2**63 - 1)}))


def fuzz(name, build, seconds):
    corpus = build / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS[name]():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=30", "-close_fd_mask=2"]
    flags += [f"-artifact_prefix={build}/{name}-", "-verbosity=0", "-print_final_stats=1"]
    if name == "Model":
        (build / "model.dict").write_text(words_of_models())
        flags.append(f"-dict={build}/model.dict")
    # MLIR's libraries are not instrumented, so they do not undo what its inline functions poison.
    options = {"ASAN_OPTIONS": "allow_user_poisoning=0", "UBSAN_OPTIONS": "print_stacktrace=1"}
    print(f"{name}:", flush=True)
    command = [build / "bin" / f"Fuzz{name}", *flags, corpus]
    # A reader of bytecode that reaches its memory limit leaves a sanitizer's log where it runs.
    return subprocess.call(command, cwd=build, env=options | os.environ) == 0


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUZZER", help=", ".join(SEEDS))
    parser.add_argument("--seconds", type=int, default=60, help="for each fuzzer")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SEEDS):
        parser.error(f"there is no fuzzer called {unknown.pop()}")
    passed = [fuzz(name, arguments.build, arguments.seconds) for name in arguments.names or SEEDS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
