"""Measurements that need a process of their own. This file imports little, to leave the memory alone."""

import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

Answer = TypeVar("Answer")


def seconds_to_run(code: str, **variables: str) -> float:
    """From the start of a new Python to the end of `code`."""
    command = [sys.executable, "-c", f"{code}\nimport time; print(time.time())"]
    start = time.time()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{code} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1]) - start


def first_batch_code(arguments: str) -> str:
    return f"import nextbatch, numpy; nextbatch.load({arguments}).next_batch(32)"


def in_new_process(function: Callable[..., Answer], *arguments: object) -> Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts at the parent's size
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
