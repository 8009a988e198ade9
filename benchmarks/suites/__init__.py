"""The suites. Frameworks are imported inside the cases that use them, so that the others start quickly."""

from benchmarks.suites import arrays, csv, edges, gpu, growth, huge, prepare, runs, tables

SUITES = [module.SUITE for module in (runs, csv, tables, arrays, prepare, edges, growth, huge, gpu)]
DEFAULT = ["runs", "csv", "tables", "arrays", "prepare"]
