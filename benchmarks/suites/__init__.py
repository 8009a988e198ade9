"""The suites. Frameworks are imported inside the cases that use them, so that the others start quickly."""

from benchmarks.suites import arrays, csv, edges, gpu, huge, prepare, runs, tables

SUITES = [module.SUITE for module in (runs, csv, tables, arrays, prepare, edges, huge, gpu)]
DEFAULT = ["runs", "csv", "tables", "arrays", "prepare"]
