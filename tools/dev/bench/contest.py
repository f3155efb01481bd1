"""Runs Berth and its peers on one workload, in turns, so that ratios survive a noisy machine."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch

import berth
import peers
from lineup import Case
from measure_torch import Trainer, profile_step
from onednn import ceiling
from programs import Program, Programs
from workloads import build

MIB = 1 << 20
SHORTEST_TURN_SECONDS = {"cpu": 1.0, "cuda": 0.25}


@dataclass(frozen=True)
class Setting:
    target: str = "cpu"
    compilers: bool = True
    is_rehearsal: bool = False
    """Small models on the CPU stand in for those on a GPU. The figures then mean nothing."""
    wait_for_quiet: Callable[[], None] = lambda: None

    @property
    def device(self) -> torch.device:
        return torch.device("cpu" if self.is_rehearsal else self.target)


@dataclass
class Contestant:
    label: str
    step: Callable[[], tuple[float, float]]  # Gives the loss and the seconds.
    facts: dict[str, Any]
    seconds: list[float] = field(default_factory=list)

    def warm_up(self) -> "Contestant":
        self.facts["first_loss"], self.facts["first_step_s"] = self.step()
        return self

    def take_turn(self, shortest: float) -> None:
        times = [self.step()[1]]
        while sum(times) < shortest:
            times.append(self.step()[1])
        self.seconds.append(median(times))


def _berth(case: Case, setting: Setting, scratch: Path, stack: ExitStack) -> Iterator[Contestant]:
    with setting.device:
        workload = build(case.workload, small=setting.is_rehearsal)
    workload.to(setting.device, bf16=case.bf16)
    optimizer = torch.optim.AdamW([p for p in workload.model.parameters() if p.requires_grad], 1e-4)
    facts = {}
    for name in ("compile_s", "cached_compile_s"):
        start = perf_counter()
        compiled = berth.compile(workload.model, workload.inputs, optimizer=optimizer)
        facts[name] = perf_counter() - start
    facts |= {name: x for name, x in asdict(compiled.memory).items() if isinstance(x, int | float)}
    facts["live_share"] = workload.live_share
    programs = None if case.bf16 or setting.target == "cuda" else Programs(workload, scratch)

    def step() -> tuple[float, float]:
        start = perf_counter()
        return compiled(*workload.inputs).item(), perf_counter() - start

    yield Contestant("Berth", step, facts).warm_up()
    if programs is None:
        return
    budgets: dict[str, int | str | None] = {"Berth in C": None}
    for letter, mebibytes in zip("AB", case.budgets or (), strict=False):
        budgets[f"budget {letter}"] = compiled.memory.persistent_bytes + mebibytes * MIB
    for label, budget in (budgets | {"budget min": "min"}).items():
        program = programs.start(budget)
        stack.callback(program.close)
        yield Contestant(label, program.step, program.facts).warm_up()


def _peers(case: Case, setting: Setting) -> Iterator[Contestant]:
    modes = {"eager": "eager"}
    if not case.bf16 and setting.target == "cpu":
        modes["by hand"] = case.by_hand
    if setting.compilers:
        modes["torch.compile"] = "compile blocks" if case.needs_gpu else "compile"
    if case.family in ("cnn", "resnet"):
        modes = {label: f"channels_last+{mode}" for label, mode in modes.items()}
        modes = {"channels last": modes["eager"], **modes, "eager": "eager"}
    shared = {
        "bf16": case.bf16,
        "cuda": setting.device.type == "cuda",
        "small": setting.is_rehearsal,
    }
    for label, mode in modes.items():
        trainer = Trainer(case.workload, "+".join([*filter(shared.get, shared), mode]))
        contestant = Contestant(label, trainer.step, {"mode": mode}).warm_up()
        contestant.facts["step_bytes"] = profile_step(trainer)["peak_step_bytes"]
        if label == "torch.compile":
            contestant.facts["compile_s"] = contestant.facts["first_step_s"]
        yield contestant
        if label == "torch.compile" and setting.target == "cuda" and not case.needs_gpu:
            setting.wait_for_quiet()  # A graph keeps its memory.
            yield Contestant("as a graph", trainer.as_graph(), dict(contestant.facts)).warm_up()
    if case.is_small and setting.target == "cpu":
        from measure_jax import JaxTrainer

        jax = JaxTrainer(case.workload)
        yield Contestant("JAX", jax.step, jax.facts).warm_up()


def _duel(peer: str, case: Case, ours: Contestant, rounds: int) -> Contestant:
    """With a peer that has a process of its own, and too much memory to stand beside the rest."""
    folder, threads = peers.exported(peer, case.workload), str(torch.get_num_threads())
    command: list[str | Path] = [peers.python_of(peer), peers.SCRIPTS[peer], "serve"]
    with closing(Program([*command, folder, threads], {})) as program:
        theirs, ours = Contestant(peer, program.step, program.facts), replace(ours, seconds=[])
        theirs.warm_up()
        for contestant in [ours, theirs] * rounds:
            contestant.take_turn(SHORTEST_TURN_SECONDS["cpu"])
    held = int((folder / "persistent_bytes").read_text())
    theirs.facts |= {"step_bytes": theirs.facts["peak_rss_bytes"] - held, "beside_s": ours.seconds}
    return theirs


def run(case: Case, rounds: int, scratch: Path, setting: Setting) -> dict[str, Any]:
    """`scratch` is an empty folder. For the CPU it holds the compilers' caches, so that they start
    cold; time on a GPU is too scarce for that."""
    if setting.target == "cpu":
        os.environ["BERTH_CACHE_DIR"] = str(scratch / "berth")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "inductor")
    torch.backends.cudnn.allow_tf32 = False  # Berth convolves f32 in f32, so PyTorch must too.
    torch.compiler.reset()
    ceilings = []
    with ExitStack() as stack:
        contestants = [*_berth(case, setting, scratch, stack), *_peers(case, setting)]
        setting.wait_for_quiet()
        for _ in range(rounds):
            if setting.target == "cpu":
                ceilings.append(ceiling(torch.get_num_threads())["bf16" if case.bf16 else "f32"])
            for contestant in contestants:
                contestant.take_turn(SHORTEST_TURN_SECONDS[setting.target])
    failures = {}
    has_duels = case.has_all_peers and setting.compilers and setting.target == "cpu"
    for peer in peers.SCRIPTS if has_duels else ():
        try:
            contestants.append(_duel(peer, case, contestants[0], rounds))
        except peers.EndedError as error:
            failures[peer] = str(error)
    return {
        "case": case.name,
        "ceiling_flops_per_s": ceilings,
        "failures": failures,
        "contestants": {each.label: {**each.facts, "step_s": each.seconds} for each in contestants},
    }
