def test_a_trial_loads_and_loops_as_a_single_process(outcomes_of):
    assert outcomes_of("tune_job.py", ranks=1) == {"trial": [list(range(20))]}
