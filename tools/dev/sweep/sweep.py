"""Tries a tiny model of each language and image-text type that transformers registers.

Each result is a line of RESULTS, so a sweep that is stopped goes on where it was.
"""

import argparse
import json
import logging
import re
import time
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import tiny
import torch
import transformers as hf
from transformers.models.auto import modeling_auto

import berth

KINDS = {
    "language": (
        hf.AutoModelForCausalLM,
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        tiny.text_batch,
    ),
    "image-text": (
        hf.AutoModelForImageTextToText,
        modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
        tiny.image_batch,
    ),
}
UNTRIED = "unbuilt", "skipped"

Results = dict[tuple[str, str], dict[str, Any]]


def attempt(kind: str, model_type: str, options: argparse.Namespace) -> tuple[str, str]:
    """The outcome, and what there is to say about it."""
    auto, _, batch_for = KINDS[kind]
    torch.manual_seed(0)
    try:
        if options.dense and tiny.has_experts(model_type):
            return "skipped", "a mixture of experts"
        # Finding a batch runs the model, which may leave state in it.
        batch = batch_for(tiny.build(auto, model_type))
        model = tiny.build(auto, model_type)
    except tiny.UnbuiltError as error:
        return "unbuilt", str(error)
    try:
        if options.plan:
            berth.plan(model, batch, threads=1)
            return "plans", ""
        comparison = berth.check(model, batch, threads=1)
    except berth.BerthError as error:
        return "unchecked" if "fails in eager" in str(error) else "refused", str(error)
    except Exception as error:
        return "crashes", f"{type(error).__name__}: {error}"
    return ("matches", "") if comparison else ("differs", str(comparison))


def cause_of(message: str) -> str:
    """Without the place and the numbers, so that models can share one."""
    first, *rest = message.splitlines() or [""]
    line = rest[0] if rest and first.endswith("does not support:") else first
    line = re.sub(r"^\s*\S+:\d+( \(in \S+\))?(, called from \S+:\d+)?: ", "", line)
    return re.sub(r"\b\d+\b", "N", re.split(r";|, and in \d", line)[0])[:160]


def note(path: Path, kind: str, model_type: str, outcome: str, message: str) -> None:
    result = {"kind": kind, "type": model_type, "outcome": outcome, "message": message}
    with path.open("a") as file:
        print(json.dumps(result), file=file)


def read(path: Path) -> Results:
    """A later line replaces an earlier one."""
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(each["kind"], each["type"]): each for each in lines}


def summarize(results: Results) -> None:
    for kind, (_, registered, _) in KINDS.items():
        types: dict[tuple[str, str], list[str]] = defaultdict(list)
        for each in (x for x in results.values() if x["kind"] == kind):
            cause = "" if each["outcome"] in UNTRIED else cause_of(each["message"])
            types[each["outcome"], cause].append(each["type"])
        print(f"{kind}: {sum(map(len, types.values()))} of {len(registered)} types")
        for (outcome, cause), names in sorted(types.items(), key=lambda x: -len(x[1])):
            print(
                f"{len(names):5} {outcome}" + (f": {cause} ({', '.join(names)})" if cause else "")
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument("types", nargs="*", help="only these, even if they have a result")
    parser.add_argument("--kind", choices=KINDS, help="only models of this kind")
    parser.add_argument("--plan", action="store_true", help="trace and plan, but compare nothing")
    parser.add_argument("--dense", action="store_true", help="skip mixtures of experts")
    parser.add_argument("--again", nargs="+", default=[], metavar="OUTCOME", help="redo these")
    options = parser.parse_intermixed_args()
    if unknown := set(options.types).difference(*(names for _, names, _ in KINDS.values())):
        parser.error(f"transformers registers no {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)

    results = read(options.results)
    redone = {*options.again, *([] if options.plan else ["plans"])}
    redone |= set() if options.dense else {"skipped"}
    for kind in [options.kind] if options.kind else KINDS:
        for name in (x for x in KINDS[kind][1] if x in options.types or not options.types):
            known = results.get((kind, name))
            if known and known["outcome"] not in redone and not options.types:
                continue
            start = time.process_time()
            note(options.results, kind, name, "stopped", "the process ended")
            outcome, message = attempt(kind, name, options)
            note(options.results, kind, name, outcome, message)
            print(f"{name}: {outcome} in {time.process_time() - start:.1f} s", flush=True)
    summarize(read(options.results))


if __name__ == "__main__":
    main()
