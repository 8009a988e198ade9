"""A trial of Ray Tune, on the private Ray of the example."""

import runpy
import tempfile
from pathlib import Path

import outcomes

example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "ray_train.py"))

from ray import tune  # noqa: E402  the example sets what Ray reads on import


def trial(_):
    import numpy as np
    import ray.train  # noqa: F401  as Tune's integrations do

    import nextbatch

    loader = nextbatch.load(np.arange(20)[:, None]).batches(4)
    tune.report({"rows": sorted(int(row) for x, _ in loader for row in x[:, 0])})


with tempfile.TemporaryDirectory() as folder, example["start_private_ray"](Path(folder)):
    (result,) = tune.Tuner(trial, run_config=tune.RunConfig(storage_path=folder, verbose=0)).fit()
    outcomes.run(0, {"trial": lambda: str(result.error) if result.error else result.metrics["rows"]})
