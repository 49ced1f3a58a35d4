"""Time PyTorch at its best on one case: `python benchmarks/gpu/torch_side.py CASE_JSON`."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch_models
from torch import Tensor, nn
from torch.nn import functional as F

Case = dict[str, Any]
PADDING = 4
WARM_UP_STEPS = 5  # CUDA graphs are replayed only from the third call on


# The data are buffers, and not arguments, because a CUDA graph copies its arguments at each call.
class Text(nn.Module):
    def __init__(self, path: str, context: int) -> None:
        super().__init__()
        self.context = context
        # PyTorch supports few operations on uint16, so the same bits are held as int16.
        self.register_buffer("tokens", torch.from_numpy(np.fromfile(path, np.int16)))

    def indices(self, size: int) -> Iterator[Tensor]:
        while True:
            yield torch.randint(len(self.tokens) - self.context, (size,), device=self.tokens.device)

    def forward(self, starts: Tensor) -> tuple[Tensor, Tensor]:
        places = starts[:, None] + torch.arange(self.context + 1, device=starts.device)
        windows = self.tokens[places].long() & 0xFFFF
        return windows[:, :-1], windows[:, 1:]


class Images(nn.Module):
    def __init__(self, path: str) -> None:
        super().__init__()
        with np.load(path) as arrays:
            images, labels = torch.from_numpy(arrays["x_train"]), arrays["y_train"]
        deviation, mean = torch.std_mean(images[:1000].float(), dim=(0, 1, 2))
        self.register_buffer("padded", F.pad(images, (0, 0, *[PADDING] * 4)))
        self.register_buffer("labels", torch.from_numpy(labels.astype(np.int64).reshape(-1)))
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation)

    def indices(self, size: int) -> Iterator[Tensor]:
        count = len(self.labels)
        if count < size:
            raise ValueError(f"{count} images do not fill a batch of {size}")
        while True:
            order = torch.randperm(count, device=self.labels.device)
            yield from order[: count - count % size].split(size)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        shape, device = (rows.shape[0], 1, 1), rows.device
        pixels = torch.arange(torch_models.SIDE, device=device)
        top = torch.randint(2 * PADDING + 1, shape, device=device)
        left = torch.randint(2 * PADDING + 1, shape, device=device)
        flip = torch.rand(shape, device=device) < 0.5
        columns = left + torch.where(flip, torch_models.SIDE - 1 - pixels, pixels)
        crops = self.padded[rows[:, None, None], top + pixels[:, None], columns]
        return (crops.float() - self.mean) / self.deviation, self.labels[rows]


class Objective(nn.Module):
    """A micro-batch's share of the loss of a step, from its indices in the data."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        path, model = case["data"], case["model"]
        self.data = Text(path, model["context"]) if model["type"] == "gpt" else Images(path)
        self.model = torch_models.build(model, case["classes"])
        self.smoothing, self.accumulate = float(case["label_smoothing"]), case["accumulate"]

    def forward(self, indices: Tensor) -> Tensor:
        inputs, targets = self.data(indices)
        logits = self.model(inputs).flatten(0, -2)
        loss = F.cross_entropy(logits, targets.flatten(), label_smoothing=self.smoothing)
        return loss / self.accumulate


def make_optimizer(name: str, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(parameters, lr=0.01, momentum=0.9, weight_decay=5e-4, fused=True)
    if name == "adamw":
        groups = [
            {"params": [p for p in parameters if p.ndim >= 2], "weight_decay": 0.1},
            {"params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, lr=3e-4, fused=True)
    raise ValueError(f"unknown optimizer {name!r}")


def measure(case: Case, options: dict[str, str]) -> dict[str, Any]:
    """Train a fresh model, compiled with `options`."""
    device, accumulate = case["device"], case["accumulate"]
    torch.compiler.reset()
    torch.manual_seed(0)
    objective = Objective(case).to(device)
    parameters = list(objective.parameters())
    optimizer = make_optimizer(case["optimizer"], parameters)
    compiled = torch.compile(objective, fullgraph=True, dynamic=False, **options)
    batches = objective.data.indices(case["batch_size"] // accumulate)

    def step() -> list[Tensor]:
        optimizer.zero_grad(set_to_none=True)
        torch.compiler.cudagraph_mark_step_begin()
        shares = []
        for _ in range(accumulate):
            indices = next(batches)
            with torch.autocast(device, torch.bfloat16):
                share = compiled(indices)
            share.backward()
            shares.append(share.detach())
        if case["clip"] is not None:
            nn.utils.clip_grad_norm_(parameters, case["clip"], foreach=True)
        optimizer.step()
        return shares

    def clock() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def run(steps: int) -> tuple[float, float]:
        """Seconds per step, and the last loss, read before a CUDA graph can overwrite it."""
        start = clock()
        for _ in range(steps - 1):
            step()
        shares = step()
        return (clock() - start) / steps, sum(share.item() for share in shares)

    _, first_loss = run(1)
    run(WARM_UP_STEPS)
    seconds, losses = zip(*(run(case["steps"]) for _ in range(case["rounds"])), strict=True)
    result = {
        "seconds": statistics.median(seconds),
        "parameters": sum(p.numel() for p in parameters),
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
        "first_loss": first_loss,
        "last_loss": losses[-1],
    }
    print(options, result, file=sys.stderr)
    return result


def compile_options(case: Case) -> list[dict[str, str]]:
    if case["device"] == "cpu":
        return [{"backend": "aot_eager"}]  # needs no C++ compiler
    # Replaying a CUDA graph would overwrite the gradients that are being accumulated.
    if case["model"]["type"] == "gpt" or case["accumulate"] > 1:
        return [{"mode": "default"}]
    return [{"mode": "default"}, {"mode": "reduce-overhead"}]


def main() -> None:
    case = json.loads(sys.argv[1])
    if case["batch_size"] % case["accumulate"]:
        raise ValueError("`accumulate` must divide `batch_size`")
    torch.set_float32_matmul_precision("high")  # cuDNN allows TF32 by default
    torch.backends.cudnn.benchmark = True
    results = [measure(case, options) for options in compile_options(case)]
    print(json.dumps(min(results, key=lambda result: result["seconds"])))


if __name__ == "__main__":
    main()
