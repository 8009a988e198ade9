"""The suites. Frameworks are imported inside the cases that use them, so that the others start quickly."""

from benchmarks.suites import (
    arrays,
    csv,
    edges,
    forecasting,
    gpu,
    growth,
    huge,
    kinds,
    prepare,
    ranks,
    runs,
    sequences,
    tables,
)

_BY_DEFAULT = (runs, csv, tables, arrays, kinds, sequences, prepare, forecasting)
SUITES = [module.SUITE for module in (*_BY_DEFAULT, edges, growth, ranks, huge, gpu)]
DEFAULT = [module.SUITE.name for module in _BY_DEFAULT]
