"""Another library's search of the unit cube, as a process of its own. It imports no optbench.

It reads the start, and then answers each loss with the next point and the best one so far, each as
a line of JSON. The libraries ask for many packages, so they have an environment of their own.
"""

import json
import logging
import sys
import warnings
from collections.abc import Generator

Position = list[float]
# Yields the next point and the best so far, and is sent that point's loss.
Search = Generator[tuple[Position, Position], float, None]


def optuna_gp(start: Position, seed: int) -> Search:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names = [f"x{axis}" for axis in range(len(start))]
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    study.enqueue_trial(dict(zip(names, start, strict=True)))
    best = start
    while True:
        trial = study.ask()
        loss = yield [trial.suggest_float(name, 0, 1) for name in names], best
        study.tell(trial, loss)
        best = [study.best_params[name] for name in names]


def hebo(start: Position, seed: int) -> Search:
    import numpy as np
    import pandas as pd
    from hebo.design_space.design_space import DesignSpace
    from hebo.optimizers.hebo import HEBO

    names = [f"x{axis}" for axis in range(len(start))]
    space = DesignSpace().parse([{"name": name, "type": "num", "lb": 0, "ub": 1} for name in names])
    optimizer = HEBO(space, scramble_seed=seed)
    point = pd.DataFrame([start], columns=names)
    best = start
    while True:
        loss = yield point[names].iloc[0].tolist(), best
        optimizer.observe(point, np.array([[loss]]))
        best = optimizer.best_x[names].iloc[0].tolist()
        point = optimizer.suggest()


def ax(start: Position, seed: int) -> Search:
    from ax.api.client import Client
    from ax.api.configs import RangeParameterConfig

    logging.disable(logging.WARNING)
    names = [f"x{axis}" for axis in range(len(start))]
    client = Client(random_seed=seed)
    ranges = [RangeParameterConfig(name, (0, 1), "float") for name in names]
    client.configure_experiment(ranges)
    client.configure_optimization("-loss")
    point = dict(zip(names, start, strict=True))
    number = client.attach_trial(point)
    best = start
    while True:
        loss = yield [point[name] for name in names], best
        client.complete_trial(number, {"loss": loss})
        ((number, point),) = client.get_next_trials(1).items()
        chosen, *_ = client.get_best_parameterization()
        best = [chosen[name] for name in names]


PEERS = {"optuna": optuna_gp, "hebo": hebo, "ax": ax}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    answers = sys.stdout
    sys.stdout = sys.stderr  # whatever a library prints
    search = None
    for line in sys.stdin:
        message = json.loads(line)
        if isinstance(message, dict):
            search = PEERS[sys.argv[1]](message["start"], message["seed"])
            answer = next(search)
        else:
            assert search is not None
            answer = search.send(message)
        print(json.dumps(answer), file=answers, flush=True)
