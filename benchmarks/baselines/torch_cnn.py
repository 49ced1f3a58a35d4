"""A learning-rate sweep of the `cnn` model on CIFAR-10's binary files, in eager PyTorch."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

BATCH, STEPS, TRIALS, EVAL_EVERY, EVAL_EXAMPLES = 64, 400, 16, 200, 1000


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Linear(128, 10))


def main(folder: str) -> None:
    files = sorted(Path(folder).glob("data_batch_*.bin"))
    records = np.concatenate([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in files])
    labels = torch.from_numpy(records[:, 0]).long()
    images = torch.from_numpy(records[:, 1:]).reshape(-1, 3, 32, 32).float()
    images = (images - images.mean((0, 2, 3), True)) / images.std((0, 2, 3), keepdim=True)
    cut = len(images) - len(images) // 10
    held_out = torch.arange(cut, cut + EVAL_EXAMPLES)

    @torch.no_grad()
    def accuracy(model: nn.Module) -> float:
        right = [
            model(images[part]).argmax(1) == labels[part] for part in held_out.split(2 * BATCH)
        ]
        return torch.cat(right).float().mean().item()

    for rate in np.geomspace(1e-3, 1e-2, TRIALS):
        torch.manual_seed(0)
        model = network()
        optimizer = torch.optim.AdamW(model.parameters(), float(rate), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        epochs = [torch.randperm(cut) for _ in range(STEPS * BATCH // cut + 1)]
        curve = [accuracy(model)]
        for step, batch in enumerate(torch.cat(epochs).split(BATCH)[:STEPS], 1):
            optimizer.zero_grad()
            functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
            if step % EVAL_EVERY == 0:
                curve.append(accuracy(model))
        print(f"{rate:.4f} {curve[-1]:.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
