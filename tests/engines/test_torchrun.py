import os

import torch


def test_a_job_killed_in_mid_epoch_and_resumed_ends_as_an_unbroken_one(start, tmp_path):
    unbroken = start("torchrun_ddp.py", tmp_path / "unbroken")
    unbroken.finish()
    assert len(unbroken.noted("scans")) == 1  # between the two ranks

    # Nobody reads this pipe, so the job stalls at step 150 and cannot outrun the kill.
    folder = tmp_path / "broken"
    folder.mkdir()
    os.mkfifo(pipe := folder / "step-150.draft")
    killed = start("torchrun_ddp.py", folder)
    killed.wait_for("saved step 100")
    killed.kill()
    pipe.unlink()

    saved = torch.load(folder / "checkpoint.pt")
    assert saved["loader"]["epoch"] == 1
    assert 0 < saved["loader"]["position"] < saved["loader"]["of"]["rows"]
    assert not (folder / "weights.pt").exists()

    resumed = start("torchrun_ddp.py", folder)
    resumed.finish()
    assert "starting after step 100, in epoch 1" in resumed.output
    assert len(killed.noted("scans") + resumed.noted("scans")) == 1

    weights = torch.load(folder / "weights.pt")
    torch.testing.assert_close(weights, torch.load(tmp_path / "unbroken" / "weights.pt"), rtol=0, atol=0)
    assert not any(torch.equal(weights[name], earlier) for name, earlier in saved["model"].items())
