"""How each rank of a job tells the test what became of its scenarios."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import nextbatch

NOTES = Path(os.environ["JOB_NOTES"])
# torch's TCP store listens on every interface whatever address it is given, so the ranks meet in a file.
STORE = (NOTES / "store").as_uri()
os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)


def run(rank, scenarios):
    """Note what each function returns, or how nextbatch refused it."""
    for name, scenario in scenarios.items():
        try:
            outcome = scenario()
        except nextbatch.NextbatchError as error:
            outcome = {"cause": error.cause, "fix": error.fix}
        with (NOTES / f"rank-{rank}").open("a") as notes:
            print(json.dumps([name, outcome]), file=notes)


def launch_two(**variables):
    """Run the script once for each rank, with the variables that torchrun would set."""
    ranks = [
        subprocess.Popen(
            [sys.executable, sys.argv[0]],
            env=os.environ | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"} | variables,
        )
        for rank in ("0", "1")
    ]
    for _ in ranks:
        _, status = os.wait()
        if status:
            for rank in ranks:  # or the other would wait for it
                rank.kill()
            sys.exit("a rank failed")


def finish():
    """With gloo, torch can abort or hang at exit."""
    sys.stdout.flush()
    os._exit(0)
