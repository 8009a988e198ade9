"""A pytest plugin for `make test-lowest`: a test that fails for want of a framework counts as skipped."""

import re

import pytest

_ABSENT = re.compile(
    r"No module named '(torch|tensorflow|keras|tf_keras|jax|flax|equinox|lightning|ray|datasets)'"
)


def _skipped_if_absent(report, path):
    absent = _ABSENT.search(report.longreprtext) if report.failed else None
    if absent:
        report.outcome, report.longrepr = "skipped", (str(path), 0, f"needs {absent[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_if_absent((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_if_absent((yield), item.path)
