import numpy as np
import pytest
from fitting_helpers import delivered, numbers, refusal
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import run_python

import nextbatch

X, THREE = numbers(12, 4), np.arange(12) % 3
HOLED = np.where(X == 9, np.nan, X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", [THREE + 1, THREE[:, None] - 1, np.eye(3)[THREE], np.array(list("abc"))[THREE]])
def test_a_classifier_trains_on_flat_rows_and_any_whole_labels(y):
    model = SGDClassifier()
    x, y = delivered(numbers(12, 2, 2), y, model=model)
    assert model.partial_fit(x, y, classes=np.unique(y)).n_features_in_ == 4


def test_the_first_partial_fit_is_told_to_name_the_classes():
    assert "classes=" in nextbatch.check(X, THREE, model=SGDClassifier()).notes[0].fix


def test_a_fitted_estimator_keeps_its_float_width():
    model = SGDRegressor().partial_fit(X.astype("float32") / 99, THREE)
    x, y = delivered(X / 99, THREE, model=model)
    assert model.partial_fit(x, y).coef_.dtype == x.dtype == np.float32


@pytest.mark.parametrize(
    ("model", "x", "y", "word"),
    [
        (SGDClassifier().fit(X, THREE), numbers(12, 7), THREE, "takes 4"),
        (SGDClassifier().fit(X, THREE), X, THREE + 1, "fitted on 0, 1, 2"),
        (SGDClassifier(), X, THREE / 2, "use a regressor"),
        (SGDRegressor(), X, numbers(12, 2), "2 target values"),
        (SGDClassifier(), HOLED, THREE, "NaN"),
        (make_pipeline(StandardScaler(), SGDClassifier()), HOLED, THREE, "NaN"),
    ],
)
def test_what_the_estimator_would_refuse_is_refused_first(model, x, y, word):
    assert word in refusal(x, y, model=model)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "x", "y"),
    [
        (HistGradientBoostingClassifier(max_iter=1), HOLED * 1e9, THREE),
        (make_pipeline(StandardScaler(), SimpleImputer(), SGDClassifier()), HOLED, THREE),
        (MLPClassifier(max_iter=1), X, numbers(12, 3) % 2),
        (LinearRegression(), X, numbers(12, 2)),
        (MiniBatchKMeans(2), X, None),
    ],
)
def test_valid_set_ups_pass(model, x, y):
    assert len(model.fit(*delivered(x, y, model=model)).predict(x)) == 12


def test_a_version_that_is_too_old_to_read_draws_a_warning_with_the_upgrade():
    # What scikit-learn 1.5 lacks is taken away from the installed one.
    script = """
        import nextbatch, sklearn.utils
        from sklearn.linear_model import SGDRegressor

        sklearn.__version__ = "1.5.2"
        del sklearn.utils.get_tags
        print(nextbatch.load([[1.0]], [2.0]).next_batch(1, model=SGDRegressor())[0])
    """
    done = run_python(script)
    assert done.stdout == "[[1.]]\n"
    assert "pip install 'scikit-learn>=1.6'" in done.stderr
