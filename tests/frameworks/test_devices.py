"""The route to an accelerator, run on the frameworks' CPU devices, and on CUDA where there is one."""

import numpy as np
import pytest
import torch
from support import load_route, same

from nextbatch import Spec, frameworks
from nextbatch.frameworks.jax_devices import JaxDevice
from nextbatch.frameworks.torch_devices import Cuda, Tensors

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served", "ignore:.*scale=")


class HostTensors(Tensors):
    """torch's CPU has no pinned memory or streams, so these steps are plain."""

    allocate = staticmethod(np.empty)

    def upload(self, arrays):
        return list(map(self._sent, arrays))

    def receive(self, tensors):
        assert all(tensor.device == self.device for tensor in tensors)


DEVICES = {"torch": lambda: HostTensors(torch.device("cpu")), "jax": lambda: JaxDevice("cpu")}
if torch.cuda.is_available():
    DEVICES["torch cuda"] = lambda: Cuda(torch.device("cuda:0"))


@pytest.mark.parametrize("free", [0, 10**12], ids=["streamed", "kept"])
@pytest.mark.parametrize("route", ["arrays", "wide", "blocks"])
@pytest.mark.parametrize("name", DEVICES)
def test_batches_on_a_device_equal_those_on_the_cpu(name, route, free, tmp_path, monkeypatch):
    device, data = DEVICES[name](), load_route(route, tmp_path)
    device.free_bytes = lambda: free
    monkeypatch.setattr(frameworks, "accelerator", lambda to, given: given and device)
    model = Spec((None, len(data.features)), (None, 3), "categorical_crossentropy")
    size, on_device = len(data) // 7, {"to": name.split()[0], "device": "cpu"}
    loader, plain = (data.batches(size, seed=0, model=model, **more) for more in (on_device, {}))
    assert loader._epochs.collator.prefetcher.keeps == bool(free)
    expected = [*plain, *plain]
    found = [*loader, *loader]  # all are held, so one that was overwritten would show
    cursor = [data.next_batch(len(data) * share // 4, seed=0, model=model, **on_device) for share in (3, 5)]
    assert [len(x) for x, _ in found] == [len(x) for x, _ in expected]
    for batches in (found, cursor):
        for part in (0, 1):
            assert not any(isinstance(batch[part], np.ndarray) for batch in batches)
            values = np.concatenate([batch[part].tolist() for batch in batches], dtype="float32")
            same(values, np.concatenate([batch[part] for batch in expected]), "float32")


def test_the_cpu_is_not_taken_for_an_accelerator():
    assert frameworks.accelerator("torch", "cpu") is frameworks.accelerator("jax", "cpu") is None


def test_workers_finish_a_resumed_epoch(tmp_path):
    data = load_route("arrays", tmp_path)
    loader, resumed = data.batches(100, seed=0), data.batches(100, seed=0)
    running = iter(loader)
    next(running)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="whole epochs"):
        frameworks.handover.refuse_resumed(resumed._epochs)
    through_workers = resumed.to_torch(num_workers=2, multiprocessing_context="spawn")
    for expected in (running, loader):
        same(np.concatenate([x for x, _ in through_workers]), np.concatenate([x for x, _ in expected]))
