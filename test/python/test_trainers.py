"""With and without `berth.attach`, a trainer's run is the same."""

import functools
import os
import subprocess
import sys

import pytest
import torch
import transformers

import berth
import trainers
from berth import BerthError
from berth._trainers.optimizer_memory import optimizer_bytes

pytestmark = pytest.mark.filterwarnings("ignore")


def outcome(trainer):
    logs = [
        {key: float(x) for key, x in row.items() if "second" not in key and "runtime" not in key}
        for row in trainer.state.log_history
    ]
    return logs, trainer.model.state_dict()


def assert_alike(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(outcome(ours), outcome(theirs), rtol=tolerance, atol=tolerance)


def trained(make, folder, *, attached, checkpoint=None, **options):
    trainer = make(folder)
    if attached:
        berth.attach(trainer, threads=1, **options)
    trainer.train(checkpoint and str(checkpoint))
    return trainer


def compilations(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if "berth: compiling" in line]


SAVING = {"save_strategy": "steps", "save_steps": 3}
RUNS = {
    "Trainer": functools.partial(trainers.plain, gradient_accumulation_steps=2, **SAVING),
    "subclass": functools.partial(trainers.classifier, gradient_accumulation_steps=2, **SAVING),
    "Seq2SeqTrainer": functools.partial(trainers.seq2seq, optim="adafactor", **SAVING),
    "SFTTrainer": functools.partial(trainers.sft, **SAVING),
    "DPOTrainer": functools.partial(trainers.dpo, **SAVING),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_run_is_the_same_and_resumes_either_way(name, tmp_path, capsys):
    make = RUNS[name]
    theirs = trained(make, tmp_path / "theirs", attached=False)
    ours = trained(make, tmp_path / "ours", attached=True, budget="min")
    assert_alike(ours, theirs)
    if name == "subclass":
        torch.testing.assert_close(ours.seen, theirs.seen)
    else:
        assert len(compilations(capsys)) == 2  # Training and evaluation.

    resumed = (
        trained(make, tmp_path, attached=x, checkpoint=tmp_path / f"{y}/checkpoint-3", budget="min")
        for x, y in [(True, "theirs"), (False, "ours")]
    )
    assert_alike(*resumed)


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(trainers.sft, lora=False, packing=True, max_length=24),
        functools.partial(
            trainers.sft, padding_free=True, max_length=None, neftune_noise_alpha=1e-6
        ),
        functools.partial(trainers.dpo, lora=False),
        functools.partial(
            trainers.plain, label_smoothing_factor=0.1, per_device_train_batch_size=17
        ),
    ],
    ids=["packed", "without padding, with noise", "with a reference model", "smoothed"],
)
def test_other_settings(make, tmp_path, capsys):
    make = functools.partial(make, eval_strategy="no")
    assert_alike(*(trained(make, tmp_path, attached=x) for x in (True, False)))
    assert len(compilations(capsys)) == 1


def test_predictions_and_generation_afterwards(tmp_path, target):
    make = functools.partial(trainers.plain, eval_strategy="no", max_steps=2)
    found = []
    for trainer in (trained(make, tmp_path, attached=x) for x in (True, False)):
        trainer.save_model(str(tmp_path))
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        tokens = model.generate(torch.tensor([[5, 6]]), max_new_tokens=4, do_sample=False)
        found.append([trainer.predict(trainer.eval_dataset).predictions, tokens])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"input_ids": list(range(3, 3 + length))} for length in range(4, 28))


def test_a_batch_past_the_bound_is_planned_again(tmp_path, capsys):
    settings = {"options": {"train_dataset": Stream()}, "eval_strategy": "no", "max_steps": 3}
    make = functools.partial(trainers.plain, **settings)
    assert_alike(*(trained(make, tmp_path, attached=x) for x in (True, False)))
    assert "again, since input 'input_ids' has the size 11" in compilations(capsys)[1]


class Warming(transformers.Trainer):
    """Its loss changes with the step, and with a value, after it has looked at one."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = model(**inputs).loss
        self.calls += 1
        is_long = inputs["attention_mask"].sum() > 40
        weight = 0.25 if loss.item() < 2 or is_long else 0.5
        return loss * (weight if self.state.global_step < 1 else 1.0)


def test_a_loss_that_changes_is_compiled_again(tmp_path):
    def make(folder):
        settings = {"max_steps": 2, "gradient_accumulation_steps": 3, "optim": "sgd"}
        trainer = trainers.plain(folder, Warming, eval_strategy="no", **settings)
        trainer.calls = 0
        return trainer

    ours, theirs = (trained(make, tmp_path, attached=x) for x in (True, False))
    assert_alike(ours, theirs)
    assert ours.calls == theirs.calls


class Restless(transformers.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        self.calls += 1
        return model(**inputs).loss * self.calls


def test_a_loss_that_no_plan_can_follow_leaves_no_gradient(tmp_path):
    trainer = trainers.plain(tmp_path, Restless, eval_strategy="no")
    trainer.calls = 0
    berth.attach(trainer, threads=1)
    with pytest.raises(BerthError, match="computes something else each time"):
        trainer.train()
    assert trainer.state.global_step == 1
    assert all(parameter.grad is None for parameter in trainer.model.parameters())


def test_the_budget_covers_the_optimizer(tmp_path):
    def attached(optimizer, budget):
        trainer = trainers.plain(tmp_path, eval_strategy="no", max_steps=1, optim=optimizer)
        return trainer, berth.attach(trainer, budget=budget, threads=1)

    trainer, attachment = attached("sgd", "min")
    trainer.train()
    trainer, _ = attached("adamw_torch_fused", attachment.memory.total_bytes)
    before = {name: x.clone() for name, x in trainer.model.state_dict().items()}
    with pytest.raises(BerthError, match="budget"):
        trainer.train()
    torch.testing.assert_close(trainer.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "copies"),
    [
        (torch.optim.SGD, 0),
        (functools.partial(torch.optim.AdamW, fused=True), 2),
        (functools.partial(torch.optim.AdamW, foreach=True), 3),
        (functools.partial(torch.optim.AdamW, foreach=False), 2.5),
    ],
)
def test_what_an_optimizer_takes(make, copies):
    weights = [torch.ones(1000, requires_grad=True) for _ in range(4)]
    optimizer = make(weights)
    assert optimizer_bytes(optimizer) == pytest.approx(copies * 16000, abs=100)
    assert not optimizer.state and all(weight.sum() == 1000 for weight in weights)


def test_dpo_holds_no_whole_logits(tmp_path, monkeypatch):
    vocabulary, rows, length = 128_000, 2, 2048
    large = functools.partial(trainers.llama, vocab_size=vocabulary)
    monkeypatch.setattr(trainers, "llama", large)
    trainer = trainers.dpo(tmp_path, lora=False, eval_strategy="no", per_device_train_batch_size=1)
    tokens = torch.randint(vocabulary, (rows, length))
    masks = dict.fromkeys(["attention_mask", "completion_mask"], torch.ones_like(tokens))
    trainer.data_collator = lambda _: {"input_ids": tokens, **masks}
    berth.attach(trainer, threads=1)
    monkeypatch.setattr(berth._trainers.programs.Programs, "_load", lambda _, x: sys.exit(x))
    with pytest.raises(SystemExit) as planned:
        trainer.train()
    assert planned.value.code.memory.step_bytes < rows * length * vocabulary * 4 / 8


def test_a_run_in_float16_scales_its_loss_alike(tmp_path):
    def make(folder):
        """As `fp16=True` sets it up, which Accelerate does only for a GPU."""
        trainer = trainers.plain(folder, optim="sgd", eval_strategy="no")
        trainer.model.forward = torch.autocast("cpu", torch.float16)(trainer.model.forward)
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2.0**-9)
        return trainer

    ours, theirs = (trained(make, tmp_path, attached=x) for x in (True, False))
    assert ours.accelerator.scaler.get_scale() == theirs.accelerator.scaler.get_scale() == 2.0**12
    torch.testing.assert_close(
        ours.model.state_dict(), theirs.model.state_dict(), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("setting", ["deepspeed", "torch_compile", "use_liger_kernel"])
def test_a_setting_is_refused_by_name(setting, tmp_path):
    trainer = trainers.plain(tmp_path)
    setattr(trainer.args, setting, True)
    with pytest.raises(BerthError, match=f"\n  {setting}: "):
        berth.attach(trainer)


def test_what_is_no_trainer_or_has_berth_already(tmp_path):
    with pytest.raises(BerthError, match="not a Linear"):
        berth.attach(torch.nn.Linear(1, 1))
    trainer = trainers.plain(tmp_path)
    berth.attach(trainer)
    with pytest.raises(BerthError, match="already attached"):
        berth.attach(trainer)


def test_two_ranks(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*command, "--local-addr=127.0.0.1", __file__, tmp_path],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-4000:]


if __name__ == "__main__":
    on_ranks = functools.partial(trainers.sft, ddp_backend="gloo", gradient_accumulation_steps=2)
    runs = [trained(on_ranks, sys.argv[1], attached=x) for x in (True, False)]
    assert runs[0].args.world_size == 2
    assert_alike(*runs)
