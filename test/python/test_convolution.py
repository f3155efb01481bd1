"""Convolutional networks: their numbers, what they save, and BatchNorm's modes."""

from itertools import chain

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import berth
from support import Formula, assert_match, assert_step_matches_eager, gradients, in_f64, references


def classifier(net):
    return Formula(lambda self, x, labels: F.cross_entropy(self.net(x), labels), net=net)


def images(batch=4, size=16):
    return torch.randn(batch, 3, size, size), torch.randint(5, (batch,))


def resnet():
    """A stem with max pooling, and bottlenecks with and without a strided shortcut."""
    from torchvision.models.resnet import Bottleneck

    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), nn.BatchNorm2d(16))
    net = nn.Sequential(
        nn.Conv2d(3, 8, 7, 2, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        Bottleneck(8, 4, 2, shortcut),
        Bottleneck(16, 4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 5),
    )
    with torch.no_grad():
        for norm in net.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.running_mean.normal_(std=0.1)
                for positive in (norm.running_var, norm.weight):
                    positive.uniform_(0.5, 1.5)
    return classifier(net)


def freeze_middle(model):
    model.net[1:-1].requires_grad_(False)
    return model


def test_a_frozen_middle_matches_eager(target):
    assert_step_matches_eager(freeze_middle(resnet()).eval(), images())


def test_each_batch_norm_keeps_its_own_mode_whatever_is_frozen(target):
    """With 16 values to a channel, mixing up the biased and the unbiased variance would show."""
    model = resnet()
    frozen_in_train_mode, trained_in_eval_mode = model.net[1], model.net[5].bn2
    frozen_in_train_mode.requires_grad_(False)
    trained_in_eval_mode.eval()
    assert_step_matches_eager(model, images())
    assert frozen_in_train_mode.num_batches_tracked == 1
    assert trained_in_eval_mode.num_batches_tracked == 0


@pytest.mark.parametrize("training", [True, False])
def test_the_smallest_plan_keeps_batch_norm_s_statistics(training):
    """It recomputes and splits what it can, once activations outweigh the workspaces."""
    blocks = [
        (nn.Conv2d(c, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU()) for c in (3, 8, 8, 8, 8)
    ]
    net = nn.Sequential(*chain(*blocks), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model, inputs = classifier(net).train(training), images(size=32)
    eager, exact = references(model)
    step = berth.compile(model, inputs, budget="min", threads=1)
    assert step.memory.extra_flops > 0 or not training
    for _ in range(2):
        step(*inputs)
        eager(*inputs).backward()
        exact(*in_f64(inputs)).backward()
    assert_match(*map(gradients, (model, eager, exact)))
    for name, _ in model.named_buffers():
        assert_match(*({name: each.get_buffer(name)} for each in (model, eager, exact)))


def test_a_patch_embedding_matches_eager(target):
    def loss(self, x):
        tokens = self.embed(x).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.first.expand(len(x), -1, -1), tokens], 1) + self.places
        return self.mix(F.layer_norm(tokens, (12,))).square().mean()

    layers = {"embed": nn.Conv2d(3, 12, 4, 4), "mix": nn.Linear(12, 3)}
    model = Formula(loss, first=torch.randn(1, 1, 12), places=torch.randn(17, 12), **layers)
    assert_step_matches_eager(model, images()[:1])


def test_frozen_layers_save_a_bit_for_each_relu_and_two_for_each_pooled_value():
    def saved_bytes(*middle):
        net = nn.Sequential(nn.Conv2d(3, 16, 1), *middle, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        net[1:].requires_grad_(False)
        return berth.plan(classifier(net).eval(), images(batch=1, size=32)).saved_bytes

    block = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
    values, ends = 16 * 32 * 32, saved_bytes()
    assert saved_bytes(*block, nn.AvgPool2d(2)) == ends
    assert saved_bytes(*block, nn.ReLU()) == ends + values // 8
    assert saved_bytes(*block, nn.MaxPool2d(2)) == ends + values // 4 * 2 // 8


def test_flops_are_counted_as_pytorch_counts_them():
    model, inputs = resnet(), images()
    with FlopCounterMode(display=False) as counter:
        model(*inputs).backward()
    assert berth.plan(model, inputs).flops == counter.get_total_flops()


def test_three_spatial_axes(target):
    layers = nn.Sequential(
        nn.Conv3d(2, 4, (3, 2, 2), (2, 1, 2), (2, 0, 1), (2, 1, 1), groups=2),
        nn.ConvTranspose3d(4, 2, (3, 2, 1), (2, 1, 1), (1, 0, 0), (1, 0, 0), groups=2),
        nn.AdaptiveAvgPool3d((3, 2, 2)),
    )
    model = Formula(lambda self, x: self.layers(x).square().sum(), layers=layers)
    assert_step_matches_eager(model, (torch.randn(2, 2, 7, 4, 5),))
