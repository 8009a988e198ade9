"""Ranks that share a cache divide the unpacking, the scan, the labels and the statistics."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a process's reads")


@pytest.fixture(scope="module")
def outcomes(outcomes_of):
    return outcomes_of("divided_job.py")


@pytest.mark.parametrize("data", ["one file", "eight files", "eight .gz files"])
def test_each_rank_reads_about_half_and_a_later_process_next_to_nothing(outcomes, data):
    alone = outcomes[data][0]["alone"]
    for rank in outcomes[data]:
        assert rank["together"]["read"] <= 0.75 * alone["read"]
        assert rank["later"]["read"] <= 0.25 * alone["read"]
        assert rank["together"]["scaling"] == rank["later"]["scaling"] == alone["scaling"]


def test_a_rank_that_dies_does_not_stop_the_other(outcomes):
    survivor, other = outcomes["deserted"]
    assert other == "dies"
    assert survivor["scaling"] == outcomes["one file"][0]["alone"]["scaling"]
