"""The model and loop of `nanogpt_shakespeare`, in eager PyTorch."""

import math
import sys

import numpy as np
import torch
from torch import nn
from torch.nn import functional

LAYERS, WIDTH, HEADS, CONTEXT, BATCH, STEPS, WARMUP = 4, 128, 4, 64, 12, 2000, 100
EVAL_EVERY, EVAL_BATCH = 1000, 48


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, bias=False) for _ in range(2))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.attention_out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_in = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.mlp_out = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=True)
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp_out(functional.gelu(self.mlp_in(self.norms[1](x))))


class GPT(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH, bias=False)
        for name, weight in self.named_parameters():
            if weight.ndim > 1:
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * LAYERS if "_out" in name else 1))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        x = self.blocks(self.tokens(windows[:, :-1]) + self.positions.weight)
        logits = self.norm(x) @ self.tokens.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def rate_factor(done: int) -> float:
    if done < WARMUP:
        return done / WARMUP
    return 0.1 + 0.45 * (1 + math.cos(math.pi * (done - WARMUP) / (STEPS - WARMUP)))


def main(path: str) -> None:
    torch.manual_seed(0)
    with open(path, "rb") as file:
        symbols, ids = np.unique(np.frombuffer(file.read(), np.uint8), return_inverse=True)
    train, val = torch.from_numpy(ids).tensor_split([int(0.9 * len(ids))])
    windows, val_windows = train.unfold(0, CONTEXT + 1, 1), val.unfold(0, CONTEXT + 1, CONTEXT)
    model = GPT(len(symbols))
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)

    @torch.no_grad()
    def evaluate(step: int) -> None:
        total = sum(model(part).item() * len(part) for part in val_windows.split(EVAL_BATCH))
        print(f"{step} {total / len(val_windows):.4f}")

    evaluate(0)
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model(windows[torch.randint(len(windows), (BATCH,))]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % EVAL_EVERY == 0:
            evaluate(step)


if __name__ == "__main__":
    main(sys.argv[1])
