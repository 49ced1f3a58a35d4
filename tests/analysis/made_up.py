"""Logs of several workloads that follow known laws."""

import numpy as np
import pandas as pd

SIZES, RATIOS, BATCHES = (10**6, 10**7, 10**8), (5, 10, 20, 40), (8, 16, 32, 64, 128, 256, 512)


def finals(means, random, seeds=5, noise=0.01, **columns):
    """`means` are by workload and optimizer. A seed's luck is partly the same for all of them."""
    luck = noise * random.normal(size=seeds)
    return pd.DataFrame(
        {"workload": workload, "optimizer": label, "seed": seed, "step": 100}
        | {"val_loss": mean + luck[seed] + noise * random.normal()}
        | {name: values[workload] for name, values in columns.items()}
        for workload, own in means.items()
        for label, mean in own.items()
        for seed in range(seeds)
    )


def ladder(speedups, random, seeds=5, noise=0.002, sizes=SIZES, ratios=RATIOS):
    """`speedups` has a value for each size, by rival."""
    means, steps, parameters = {}, {}, {}
    for index, size in enumerate(sizes):
        for ratio in ratios:
            name, gains = (
                f"{size:.0e}x{ratio}",
                {"adamw": 1} | {k: v[index] for k, v in speedups.items()},
            )
            means[name] = {k: 3 - 0.3 * index + 2 * (ratio * x) ** -0.4 for k, x in gains.items()}
            steps[name], parameters[name] = size * ratio, size
    return finals(means, random, seeds, noise, step=steps, parameters=parameters)


def batches(critical, random, seeds=5, noise=0.05, luck=0.0, sizes=BATCHES):
    """Each run ends on reaching 2.0, after 1,000 × (1 + critical / batch size) steps."""
    rows = []
    for batch in sizes:
        for label, bend in critical.items():
            steps = 1000 * (1 + bend / batch) * np.exp(luck * random.normal())
            rows += [
                {"workload": f"batch_{batch}", "optimizer": label, "seed": seed, "val_loss": 2.0}
                | {"step": round(steps * np.exp(noise * random.normal()))}
                | {"batch_size": batch, "parameters": 10**6}
                for seed in range(seeds)
            ]
    return pd.DataFrame(rows)


def sweeps(powers, widths=(32, 128, 512)):
    """The best rate is 2⁻⁵ at width 32, and falls as that power of the width."""
    rows, rates = [], 2.0 ** np.arange(-13, -2)
    for width in widths:
        for label, power in powers.items():
            distances = np.log2(rates / 2**-5 * (width / 32) ** power)
            losses = np.where(distances > 5, np.nan, 2 + 8 / width + 0.01 * distances**2)
            rows += [
                {"workload": f"width_{width}", "optimizer": label, "seed": 0, "trial": trial}
                | {"step": 100, "lr": rate, "val_loss": loss, "parameters": 12 * width**2}
                for trial, (rate, loss) in enumerate(zip(rates, losses, strict=True))
            ]
    return pd.DataFrame(rows)
