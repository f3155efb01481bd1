"""Fine-tunes the stem, the last stage and a new head of a pretrained ResNet.

    ./dev exec python docs/examples/resnet_frozen_middle.py --images photos --output my-resnet

Gradients pass through the frozen stages to the stem, which need to keep only a bit for each ReLU.
With --compare, PyTorch trains a copy on the same batches, and its losses are printed too.
"""

import argparse
import copy
import random
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split
from torchvision import transforms
from torchvision.datasets import ImageFolder
from transformers import ResNetForImageClassification

import berth


class Polygons(Dataset[tuple[Any, int]]):
    """Stands in for a folder of photographs."""

    classes = ("triangle", "square", "hexagon")

    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __len__(self) -> int:
        return 115

    def __getitem__(self, index: int) -> tuple[Any, int]:
        draw, label = random.Random(index).randint, index % 3
        image = Image.new("RGB", (224, 224), (draw(0, 120), draw(0, 120), draw(0, 120)))
        ImageDraw.Draw(image).regular_polygon(
            (draw(80, 144), draw(80, 144), draw(40, 80)),
            n_sides=(3, 4, 6)[label],
            rotation=draw(0, 359),
            fill=(draw(130, 255), draw(130, 255), draw(130, 255)),
        )
        return self.transform(image), label


def load_images(folder: Path | None, size: int) -> Any:
    transform = transforms.Compose(
        [
            transforms.Resize(size),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    return ImageFolder(folder, transform) if folder else Polygons(transform)


def load_model(name: str, classes: list[str]) -> Any:
    model: Any = ResNetForImageClassification.from_pretrained(
        name,
        id2label=dict(enumerate(classes)),
        label2id={label: number for number, label in enumerate(classes)},
        ignore_mismatched_sizes=True,
    )
    model.resnet.encoder.stages[:-1].requires_grad_(False)
    # Batch normalization keeps its pretrained statistics, since those of a small batch are noisy.
    return model.eval()


def make_optimizer(model: nn.Module, lr: float) -> torch.optim.AdamW:
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr)


def accuracy(model: nn.Module, batches: Any) -> float:
    with torch.no_grad():
        hits = [model(images).logits.argmax(1) == labels for images, labels in batches]
    return torch.cat(hits).float().mean().item()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="microsoft/resnet-50")
    parser.add_argument("--images", type=Path, help="a folder with a folder for each class")
    parser.add_argument("--output", default="resnet-tuned", help="the folder for the model")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--size", type=int, default=128, help="of an image, in pixels")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--budget", help="for all memory, such as 256MiB")
    parser.add_argument("--compare", action="store_true", help="also train a copy without Berth")
    args = parser.parse_args(arguments)
    if min(args.epochs, args.batch, args.size) < 1:
        parser.error("--epochs, --batch and --size must be at least 1")
    try:
        data = load_images(args.images, args.size)
    except OSError as error:
        parser.error(str(error))
    if len(data) < 5 or len(data.classes) < 2:
        parser.error(f"{args.images} must hold at least five images, of two classes or more")

    torch.manual_seed(0)
    training, held_out = random_split(data, [0.8, 0.2])
    model = load_model(args.model, data.classes)
    models = {"Berth": model} | ({"PyTorch": copy.deepcopy(model)} if args.compare else {})
    optimizers = {name: make_optimizer(each, args.lr) for name, each in models.items()}

    def example(rows: int) -> dict[str, torch.Tensor]:
        images = torch.empty(rows, 3, args.size, args.size)
        return {"pixel_values": images, "labels": torch.zeros(rows, dtype=torch.int64)}

    last_batch = example(len(training) % args.batch or args.batch)
    step = berth.compile(
        model,
        example(args.batch),
        shapes=[last_batch],
        optimizer=optimizers["Berth"],
        budget=args.budget,
    )
    print(step.memory)

    for epoch in range(1, args.epochs + 1):
        for images, labels in DataLoader(training, args.batch, shuffle=True):
            loss = step(pixel_values=images, labels=labels)
            line = f"epoch {epoch}, {len(labels)} images: loss {loss.item():.5f}"
            if args.compare:
                loss = models["PyTorch"](pixel_values=images, labels=labels).loss
                loss.backward()
                optimizers["PyTorch"].step()
                optimizers["PyTorch"].zero_grad()
                line += f", PyTorch {loss.item():.5f}"
            print(line, flush=True)

    for name, each in models.items():
        share = accuracy(each, DataLoader(held_out, args.batch))
        print(f"trained by {name}, it gets {share:.0%} of {len(held_out)} held-out images right")
    model.save_pretrained(args.output)


if __name__ == "__main__":
    main()
