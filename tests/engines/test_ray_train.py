import re


def test_two_workers_share_every_epoch_and_see_each_row_once(start):
    job = start("ray_train.py")
    job.finish()
    epochs = re.findall(r"epoch \d: loss (\S+), (\d+) rows seen once, (\d+) by rank 0", job.output)
    assert [(seen, own) for _, seen, own in epochs] == [("2001", "1001")] * 3, job.output
    assert float(epochs[-1][0]) < float(epochs[0][0]) / 100
