import ipaddress
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent
PATIENCE = 300  # seconds, after which a job is taken to hang


class Job:
    """A script in a process of its own, and every process that it starts."""

    def __init__(self, script, arguments, notes, ray_folder):
        self._notes, self._listening = notes, set()
        paths = filter(None, [str(HERE / "watcher"), str(HERE.parent), os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(paths), "JOB_NOTES": str(notes), "RAY_TMPDIR": ray_folder}
        with (notes / "output").open("w") as output:
            self._first = psutil.Popen(
                [sys.executable, script, *arguments],
                env=os.environ | variables,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._processes = {self._first}

    @property
    def output(self):
        return "\n".join(self.noted("output"))

    def noted(self, kind):
        path = self._notes / kind
        return path.read_text(errors="replace").splitlines() if path.exists() else []

    def wait_for(self, text):
        self._watch_until(lambda: text in self.output)
        assert text in self.output, self.output

    def finish(self):
        self._watch_until(lambda: False)
        assert self._first.returncode == 0, self.output

    def kill(self):
        """SIGKILL for each by its id, since torchrun's workers leave the process group."""
        self._survey()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._first.wait()

    def _watch_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while self._first.poll() is None and not condition():
            assert time.monotonic() < deadline, self.output
            self._survey()
            assert all(map(_is_loopback, self._listening)), self._listening
            time.sleep(0.2)
        assert not self.noted("hosts")

    def _survey(self):
        # Kept from one look to the next, since an orphan can no longer be found through its parent.
        with suppress(psutil.NoSuchProcess):
            self._processes.update(self._first.children(recursive=True))
        for process in filter(psutil.Process.is_running, self._processes):
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                sockets = process.net_connections("tcp")
                self._listening.update(one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN)


def _is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


@contextmanager
def _starter(tmp_path_factory):
    with ExitStack() as stack:
        # Ray's sockets need a shorter path than pytest's folders have.
        ray_folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))

        def start(script, *arguments):
            job = Job(script, arguments, tmp_path_factory.mktemp("notes"), ray_folder)
            stack.callback(job.kill)
            return job

        yield start


@pytest.fixture
def start(tmp_path_factory):
    """Start an example as a Job. Nothing of it outlives the test."""
    with _starter(tmp_path_factory) as start:
        yield lambda name, *arguments: start(HERE.parents[1] / "examples" / name, *arguments)


@pytest.fixture(scope="session")
def outcomes_of(tmp_path_factory):
    """Run a script of jobs/ to its end, and give each scenario's outcome on each rank."""

    def outcomes_of(name, ranks=2):
        with _starter(tmp_path_factory) as start:
            job = start(HERE / "jobs" / name)
            job.finish()
        by_rank = [dict(map(json.loads, job.noted(f"rank-{rank}"))) for rank in range(ranks)]
        return {scenario: [outcomes[scenario] for outcomes in by_rank] for scenario in by_rank[0]}

    return outcomes_of
