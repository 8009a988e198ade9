"""The demo, and the examples that need no deep-learning framework."""

import csv
import re
from pathlib import Path

import numpy as np
from fitting_helpers import run_example
from support import run_python

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"
NOT_CORE = "flax jax keras matplotlib pandas polars pyarrow ray scipy sklearn tensorflow torch"


def test_the_demo_learns_with_the_core_dependencies_alone():
    code = """
        import runpy, sys
        sys.modules.update(dict.fromkeys(sys.argv[2].split()))  # importing any of these now fails
        demo = runpy.run_path(sys.argv[1])
        assert len(demo["data"].features) > 6000 and demo["data"].features[:2] == ["a", "b"]
    """
    output = run_python(code, DEMO, NOT_CORE).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert 0 < losses[-1] < losses[0] / 10
    assert re.search(r"\d rows/s, [\d,]+ MB of text/s", output)


def test_titanic_predictions_stand_beside_their_ids_in_the_test_files_order():
    example = run_example("titanic_predictions.py")
    written = list(csv.DictReader(example["lines"]))
    assert [int(row["PassengerId"]) for row in written] == example["unknown"]["PassengerId"].tolist()
    assert np.mean(example["withheld_outcomes"] == [row["Outcome"] for row in written]) > 0.85
    assert example["accuracy"] > 0.8


def test_a_sorted_file_beyond_memory_trains_as_well_as_an_exact_shuffle():
    example = run_example("sorted_by_label.py")
    in_memory, from_file, _ = example["shuffles"].values()
    assert in_memory.state_dict()["of"]["memory"] == "exact"
    assert from_file.state_dict()["of"]["memory"] != "exact"
    exact, mixed, buffered = example["accuracies"].values()
    assert abs(mixed - exact) <= 0.5
    assert buffered < exact - 10


def test_house_prices_are_predicted_in_their_own_units():
    example = run_example("house_prices.py")
    assert example["rmsle"] < 0.16  # the noise in the prices alone is 0.08, and their spread 0.6
    assert 120_000 < example["estimate"] < 300_000


def test_weights_give_the_click_model_the_true_rate():
    example = run_example("weighted_clicks.py")
    assert abs(example["predicted_rate"] / example["true_rate"] - 1) < 0.2  # without them it is 4 times that


def test_xgboost_and_lightgbm_learn_from_batches_in_order():
    # In a new process, so that their OpenMP threads stay out of the tests that fork.
    output = run_python(DEMO.with_name("boosted_trees.py").read_text(), OMP_NUM_THREADS=1).stdout
    accuracies = dict(re.findall(r"(\w+): accuracy (\S+)", output))
    assert float(accuracies["XGBoost"]) > 0.95
    assert float(accuracies["LightGBM"]) > 0.95
