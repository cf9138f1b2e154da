"""Trains N small models with Ray Tune's defaults."""

import sys

from ray import tune


def trial(config):
    from small_model import train

    train()
    return {"done": 1}


count, storage = int(sys.argv[1]), sys.argv[2]
results = tune.Tuner(
    trial,
    tune_config=tune.TuneConfig(num_samples=count),
    run_config=tune.RunConfig(storage_path=storage),
).fit()
assert (len(results), results.num_errors) == (count, 0)
