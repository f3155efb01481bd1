"""Faults that training compilers are known for, where no test of one feature covers them."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from support import Formula, assert_match, assert_step_matches_eager, gradients, references


def test_a_dropout_mask_is_the_same_however_it_is_fused_or_laid_out(target):
    def mask(use, **options):
        model = Formula(lambda m, eye: use(m.x, eye).sum(), x=torch.ones(96, 96))
        step = berth.compile(model, (torch.eye(96),), **options)
        torch.manual_seed(1)
        loss = step(torch.eye(96))
        assert loss.item() == model.x.grad.sum().item(), "backward drops what forward dropped"
        return model.x.grad

    plain = mask(lambda x, eye: F.dropout(x), threads=1)
    assert 0.45 < (plain == 0).float().mean() < 0.55
    between_products = mask(lambda x, eye: eye @ F.dropout((eye @ x.t()).t()).t(), threads=2)
    assert torch.equal(between_products, plain)


def test_a_fully_masked_row_is_nan_only_in_a_hand_written_softmax(target):
    def loss(m, visible):
        scores = (m.x @ m.x.t()).masked_fill(~visible, -math.inf)
        m.by_hand.copy_((scores.softmax(1) @ m.x).detach())
        fused = F.scaled_dot_product_attention(m.x, m.x, m.x, visible)
        m.fused.copy_(fused.detach())
        return fused.sum()

    model = Formula(loss, x=torch.randn(3, 4))
    for name in ("by_hand", "fused"):
        model.register_buffer(name, torch.zeros(3, 4))
    visible = torch.ones(3, 3, dtype=torch.bool).tril(-1)
    berth.compile(model, (visible,))(visible)
    assert model.by_hand.isnan().all(1).tolist() == [True, False, False]
    assert (model.fused == 0).all(1).tolist() == [True, False, False]
    assert model.x.grad.isfinite().all()


def test_a_tied_weight_gets_one_update_from_the_summed_gradient(target):
    def loss(m, tokens):
        return F.cross_entropy(m.head(m.embed(tokens).tanh()), tokens.roll(1))

    model = Formula(loss, embed=nn.Embedding(7, 4), head=nn.Linear(4, 7, bias=False))
    model.head.weight = model.embed.weight
    tokens = torch.tensor([1, 5, 1, 0, 1])
    models = model, *references(model)
    ours, *theirs = (torch.optim.AdamW(m.parameters(), lr=0.1, weight_decay=0.5) for m in models)
    step = berth.compile(model, (tokens,), optimizer=ours)
    for _ in range(2):
        step(tokens)
        for each, optimizer in zip(models[1:], theirs, strict=True):
            each(tokens).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_match(*(each.state_dict() for each in models))
    assert model.head.weight is model.embed.weight


def test_pooling_and_maxima_keep_their_gradients_when_their_operands_are_redone(target):
    def loss(m, x):
        for layer in m.layers:
            hidden = layer(x)
            pooled = F.max_pool1d(hidden[None], 3, 1, 1)[0]
            x = pooled - hidden.max(0).values + hidden.minimum(x)
            x = (x - x.mean(0)).tanh()
        return x.square().mean()

    model = Formula(loss, layers=nn.ModuleList(nn.Linear(16, 16) for _ in range(6)))
    x, (eager, exact) = torch.randn(512, 16), references(model)
    step = berth.compile(model, (x,), budget="min", threads=1)
    assert step.memory.extra_flops > 0
    step(x)
    eager(x).backward()
    exact(x.double()).backward()
    assert_match(*map(gradients, (model, eager, exact)))


def test_the_smallest_plan_clips_before_it_updates_and_never_pads_batch_norm(target):
    blocks = [(nn.Linear(32, 32, bias=False), nn.BatchNorm1d(32), nn.Tanh()) for _ in range(6)]
    net = nn.Sequential(*(layer for block in blocks for layer in block))
    model = Formula(lambda m, x: (m.net(x) * x).mean(), net=net)
    full, short = torch.randn(1024, 32), torch.randn(5, 32)
    models = model, *references(model)
    ours, *theirs = (torch.optim.SGD(m.parameters(), lr=20) for m in models)
    options = {"clip_norm": 0.01, "shapes": [(short,)], "budget": "min", "threads": 1}
    step = berth.compile(model, (full,), optimizer=ours, **options)
    assert step.memory.extra_flops > 0
    for x in (full, short):
        step(x)
        assert step.grad_norm > 0.02
        for each, optimizer, batch in zip(models[1:], theirs, (x, x.double()), strict=True):
            each(batch).backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.01)
            optimizer.step()
            optimizer.zero_grad()
    assert_match(*(each.state_dict() for each in models))
    with pytest.raises(berth.BerthError, match=r"\[4, 32\]"):
        step(short[:4])


def test_what_the_loss_does_not_need_is_no_error_and_gets_no_gradient():
    def loss(m, x):
        x.lgamma(), torch.linalg.inv(m.unreached.diag())  # Berth has neither op.
        return (m.w * (x // 0.3)).sum()  # Eager has no derivative for this division.

    model = Formula(loss, w=torch.randn(3), unreached=torch.ones(3))
    assert_step_matches_eager(model, (torch.rand(3) + 1,))
    assert model.unreached.grad is None


def test_indices_and_offsets_past_4_gib():
    def loss(m, places):
        looked_up = m.table[places] + m.table[-2:]
        counted = torch.arange(len(m.table))[places] % 7
        return (m.w * (looked_up + 100 * counted)).sum()

    model = Formula(loss, w=torch.ones(2))
    # Only the pages that are touched take memory.
    model.register_buffer("table", torch.empty((1 << 32) + 8, dtype=torch.int8))
    places = torch.tensor([(1 << 31) + 1, (1 << 32) + 3])
    model.table[places] = torch.tensor([1, 2], dtype=torch.int8)
    model.table[-2:] = torch.tensor([10, 20], dtype=torch.int8)
    step = berth.compile(model, (places,))
    step(places)
    assert model.w.grad.tolist() == (torch.tensor([11, 22]) + 100 * (places % 7)).tolist()
    with pytest.raises(berth.BerthError, match=str((1 << 32) + 8)):
        step(places + 5)
