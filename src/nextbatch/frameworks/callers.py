"""Libraries that need the rows in their order, but read a loader just as they do for training.

Only the call stack tells the two apart.
"""

import sys
import traceback

from nextbatch.core.errors import DataError
from nextbatch.frameworks.handover import Batches

_PREDICTING = {
    "keras": "Keras",
    "tf_keras": "Keras",
    "lightning": "Lightning",
    "pytorch_lightning": "Lightning",
}


def refuse_default_shuffle(loader: Batches, thread: int | None = None) -> None:
    """`thread` is the caller's, if that is not this one."""
    if not loader.is_shuffled_by_default:
        return
    if not any(package in sys.modules for package in ("xgboost", *_PREDICTING)):
        return
    last = sys._getframe() if thread is None else sys._current_frames().get(thread)
    calls = {
        (str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name)
        for frame, _ in (traceback.walk_stack(last) if last else ())
    }
    if ("xgboost", "_next_wrapper") in calls:  # it pairs the rows of one pass with those of another
        raise DataError.of(
            "XGBoost reads the data several times and needs the same batches each time, "
            "but this loader is shuffled by default",
            fix="batches(..., shuffle=False); trees gain nothing from shuffling",
        )
    for package, name in _PREDICTING.items():
        # While a callback of `fit` predicts, another thread may be reading ahead for the training.
        if (package, "predict") in calls and (thread is None or (package, "fit") not in calls):
            raise DataError.of(
                f"this loader is shuffled by default, so {name}'s predictions would not line up "
                "with the rows",
                fix="batches(..., shuffle=False) to predict",
            )
