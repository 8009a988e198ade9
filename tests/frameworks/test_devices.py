"""The route to an accelerator, run on the frameworks' CPU devices, and on CUDA where there is one."""

import io
import pickle
import threading

import jax
import numpy as np
import pytest
import torch
from support import load_route, run_python, same

import nextbatch
from nextbatch import DataError, Spec, frameworks
from nextbatch.frameworks.jax_devices import JaxDevice
from nextbatch.frameworks.torch_devices import TorchDevice

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served", "ignore:.*scale=")

HAS_CUDA = torch.cuda.is_available()
needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="it needs a GPU")
TORCH = ["torch cpu", "torch cuda:0"] if HAS_CUDA else ["torch cpu"]
JAX = ["jax cpu", "jax gpu"] if HAS_CUDA else ["jax cpu"]
ROWS = np.arange(4000 * 8, dtype="float32").reshape(4000, 8)


@pytest.fixture(params=[0, 10**12], ids=["streamed", "kept"])
def on(request, monkeypatch):
    """The options that send batches along the accelerator's route, with or without room for all the data."""

    def accelerator(to, device):
        if device is None:
            return None
        return TorchDevice(torch.device(device)) if to == "torch" else JaxDevice(device)

    monkeypatch.setattr(frameworks, "accelerator", accelerator)
    for kind in (TorchDevice, JaxDevice):
        monkeypatch.setattr(kind, "free_bytes", lambda _: request.param)

    def on(name):
        return dict(zip(("to", "device"), name.split(), strict=True))

    on.keeps = request.param > 0
    return on


def first_batches(way, data, count, **options):
    if way == "next_batch":
        return (data.next_batch(16, shuffle=False, **options) for _ in range(count))
    batches = iter(data.batches(16, shuffle=False, **options))
    return (next(batches) for _ in range(count))


@pytest.mark.parametrize("route", ["arrays", "wide", "blocks"])
@pytest.mark.parametrize("name", TORCH + JAX)
def test_batches_on_a_device_equal_those_on_the_cpu(name, route, on, tmp_path):
    data = load_route(route, tmp_path)
    model = Spec((None, len(data.features)), (None, 3), "categorical_crossentropy")
    size = len(data) // 7
    loader, plain = (data.batches(size, seed=0, model=model, **more) for more in (on(name), {}))
    assert loader._epochs.collator.prefetcher.keeps == on.keeps
    expected = [*plain, *plain]
    found = [*loader, *loader]  # all are held, so one that was overwritten would show
    cursor = [data.next_batch(len(data) * share // 4, seed=0, model=model, **on(name)) for share in (3, 5)]
    assert [len(x) for x, _ in found] == [len(x) for x, _ in expected]
    for batches in (found, cursor):
        for part in (0, 1):
            assert not any(isinstance(batch[part], np.ndarray) for batch in batches)
            values = np.concatenate([batch[part].tolist() for batch in batches], dtype="float32")
            same(values, np.concatenate([batch[part] for batch in expected]), "float32")


@pytest.mark.parametrize("name", TORCH + JAX)
def test_many_small_batches_keep_their_order_and_survive_pickling(name, on):
    loader = nextbatch.load(ROWS).batches(7, shuffle=False, **on(name))
    for each in (loader, pickle.loads(pickle.dumps(loader))):
        assert [row for x, _ in each for row in x.tolist()] == ROWS.tolist()


@pytest.mark.parametrize("way", ["batches", "next_batch"])
@pytest.mark.parametrize("name", TORCH)
class TestEachBatchIsATensorOfItsOwn:
    def test_it_can_be_changed_in_place_under_autograd(self, name, way, on):
        shift = torch.ones(8, device=on(name)["device"], requires_grad=True)
        for x, _ in first_batches(way, nextbatch.load(ROWS), 4, **on(name)):
            x += shift
            x.sum().backward()
        assert shift.grad.tolist() == [4 * 16] * 8

    def test_changing_one_leaves_the_graph_of_another_whole(self, name, way, on):
        weights = torch.ones(8, device=on(name)["device"], requires_grad=True)
        loss = 0
        for x, _ in first_batches(way, nextbatch.load(ROWS), 4, **on(name)):
            x /= 2
            loss += (x * weights).sum()
        loss.backward()
        assert weights.grad.tolist() == (ROWS[:64].sum(axis=0) / 2).tolist()

    def test_one_that_is_taken_for_inference_does_not_spoil_the_next(self, name, way, on):
        weights = torch.ones(8, device=on(name)["device"], requires_grad=True)
        batches = first_batches(way, nextbatch.load(ROWS), 4, **on(name))
        with torch.inference_mode():
            for _ in range(3):
                next(batches)
        x, _ = next(batches)
        (x * weights).sum().backward()
        assert weights.grad.tolist() == ROWS[48:64].sum(axis=0).tolist()

    def test_saving_it_saves_no_other_rows(self, name, way, on):
        for x, _ in first_batches(way, nextbatch.load(ROWS), 4, **on(name)):
            file = io.BytesIO()
            torch.save(x, file)
            assert file.tell() < x.nbytes + 2000


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "bool", "float16", "complex64"])
@pytest.mark.parametrize("name", TORCH)
def test_every_dtype_reaches_the_device(name, dtype, on):
    x = np.random.default_rng(0).integers(-3, 3, (50, 4)).astype(dtype)  # the unsigned ones wrap to the top
    data = nextbatch.load(x)
    found = torch.cat([part.cpu() for part, _ in data.batches(8, seed=0, **on(name))])
    same(found.numpy(), np.concatenate([part for part, _ in data.batches(8, seed=0)]), dtype)


@pytest.mark.parametrize("name", TORCH)
def test_the_default_device_does_not_matter(name, on):
    with torch.device("cuda" if HAS_CUDA else "meta"):
        x, _ = next(iter(nextbatch.load(ROWS).batches(16, shuffle=False, **on(name))))
    assert x.tolist() == ROWS[:16].tolist()


@pytest.mark.parametrize("name", JAX)
def test_workers_follow_jaxs_64_bit_mode(name, on):
    x = 2**40 + np.arange(40).reshape(20, 2)
    with jax.enable_x64(True):
        loader = nextbatch.load(x).batches(8, shuffle=False, **on(name))
        inside = [row for part, _ in loader for row in part.tolist()]
    outside = [row for part, _ in loader for row in part.tolist()]
    assert inside == outside == x.tolist()


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("is_wide", [False, True])
def test_small_jax_batches_that_are_made_together_are_the_same(device, is_wide):
    x, y = np.arange(3000).reshape(-1, 3) + 2**40 * is_wide, np.arange(1000) / 2
    with jax.enable_x64(is_wide):
        loader = nextbatch.load(x, y).batches(7, shuffle=False, to="jax", device=device)
    batches = list(loader)
    assert [len(part) for part, _ in batches] == [7] * 142 + [6]
    same(np.concatenate([part for part, _ in batches]), x, "int64" if is_wide else "int32")
    same(np.concatenate([part for _, part in batches]), y, "float64" if is_wide else "float32")
    assert {part.committed for batch in batches for part in batch} == {device is not None}


@pytest.mark.parametrize("platform", [name.split()[1] for name in JAX])
def test_jax_holds_the_kept_rows_only_once(platform):
    device, before, most = JaxDevice(platform), sum(array.nbytes for array in jax.live_arrays(platform)), 0

    def chunks():
        nonlocal most
        for rows in np.split(ROWS, 10):
            yield device.upload([rows])
            most = max(most, sum(array.nbytes for array in jax.live_arrays(platform)) - before)

    (table,) = device.hold(chunks(), len(ROWS))
    assert table.tolist() == ROWS.tolist()
    assert ROWS.nbytes <= most < 1.5 * ROWS.nbytes
    assert table.devices() == {jax.devices(platform)[0]}


def test_a_named_sharding_takes_the_short_last_batch():
    run_python(
        """
        import jax, nextbatch, numpy as np, pytest
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        sharding = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows", None))
        data = nextbatch.load(np.eye(19, dtype="float32"), np.arange(19))
        batches = list(data.batches(8, shuffle=False, to="jax", device=sharding))
        assert [x.addressable_shards[0].data.shape for x, _ in batches] == [(2, 19), (2, 19), (3, 19)]
        step = jax.jit(lambda x, y: x.argmax(axis=1) + y)
        assert [int(value) for batch in batches for value in step(*batch)] == list(range(0, 38, 2))
        with pytest.raises(nextbatch.DataError, match="multiple of 4 as the batch size, such as 12"):
            data.batches(10, to="jax", device=sharding)
        """,
        JAX_PLATFORMS="cpu",
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
    )


def test_a_device_without_float64_gets_float32(monkeypatch):
    assert not frameworks.lacks_float64("torch", "cpu")
    monkeypatch.setattr(frameworks, "lacks_float64", lambda to, device: True)  # as Apple's GPUs do
    options = {"to": "torch", "device": "cpu"}
    x, y = nextbatch.load(np.full((4, 2), 0.5), np.full(4, 0.25)).next_batch(4, **options)
    assert (x.dtype, y.dtype, x[0, 0], y[0]) == (torch.float32, torch.float32, 0.5, 0.25)
    with pytest.raises(DataError, match="no float64"):
        nextbatch.load(np.full((4, 2), 1e300)).batches(4, **options)
    with pytest.raises(DataError, match="no float64"):
        nextbatch.load(np.ones((4, 2))).batches(4, dtype="float64", **options)


@needs_cuda
def test_a_busy_stream_gets_whole_batches_from_many_workers(on):
    rows = np.arange(20_000, dtype="float32")[:, None] * np.ones(2000, "float32")
    loader = nextbatch.load(rows, threads=8).batches(100, shuffle=False, **on("torch cuda"))
    sums = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for x, _ in loader:
            torch.cuda._sleep(200_000)  # the loop runs far ahead of the GPU
            sums.append(x.max(dim=1).values + x.min(dim=1).values)
        assert torch.cat(sums).tolist() == list(range(0, 40_000, 2))


@needs_cuda
def test_threads_upload_from_pinned_memory():
    device, pinned = frameworks.accelerator("torch", "cuda"), []

    def upload():
        array = device.allocate((1000,), np.dtype("float32"))
        array[:] = 3
        pinned.append(torch.from_numpy(array).is_pinned() and device.upload([array])[0].sum().item() == 3000)

    threads = [threading.Thread(target=upload) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pinned == [True] * 8
    assert device.free_bytes() > 0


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


@pytest.mark.parametrize("name", TORCH + JAX)
def test_bfloat16_is_cast_on_the_device(name, on):
    data, options = nextbatch.load(ROWS), {"dtype": "bfloat16", **on(name)}
    batches = [*data.batches(999, **options), data.next_batch(9, **options), data.arrays(**options)]
    assert {str(x.dtype).removeprefix("torch.") for x, _ in batches} == {"bfloat16"}
