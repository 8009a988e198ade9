"""The Loader that `Dataset.batches` gives."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from nextbatch import frameworks
from nextbatch.contract import Report
from nextbatch.loader.batch_options import Batch
from nextbatch.loader.epochs import Epochs


class Loader:
    """Batches of one size. Each `for` loop over it is the next epoch, in a new order.

    `Dataset.batches` makes one. Make it once, before training, and loop over it for each epoch.
    `len(loader)` is the number of batches in a whole epoch, on this rank.

    Example:
        >>> loader = nextbatch.load(np.zeros((10, 3))).batches(4)
        >>> for epoch in range(2):
        ...     print([len(x) for x, _ in loader])
        [4, 4, 2]
        [4, 4, 2]
    """

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs

    def __len__(self) -> int:
        """The batches in a whole epoch, on this rank."""
        return len(self._epochs)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._epochs)

    @property
    def epoch(self) -> int:
        """The epoch that the running loop serves, or else the next one will. It can be set.

        Example:
            >>> loader = nextbatch.load(np.zeros((10, 3))).batches(4)
            >>> batches = list(loader)
            >>> loader.epoch
            1
            >>> loader.epoch = 0  # the next loop repeats the first order
        """
        return self._epochs.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epochs.epoch = epoch

    @property
    def seed(self) -> int:
        """The seed of the order: the one given, or for `seed=None` one from NumPy's global generator.

        Example:
            >>> nextbatch.load(np.zeros((10, 3))).batches(4, seed=7).seed
            7
        """
        return self._epochs.schedule.seed

    @property
    def report(self) -> Report:
        """What was adapted to suit the model or dtype, and what was noticed.

        Example:
            >>> loader = nextbatch.load(np.zeros((10, 3))).batches(4, dtype="float32")
            >>> print(loader.report.adaptations[0])
            x: float64 becomes float32
        """
        return self._epochs.collator.fit.report

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed over, to save beside the model's weights.

        It is small, can be written as JSON, and is the same on every rank.

        Example:
            >>> loader = nextbatch.load(np.zeros((10, 3))).batches(4)
            >>> x, _ = next(iter(loader))
            >>> loader.state_dict()["position"]
            4
        """
        return self._epochs.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position.

        The next loop finishes the saved epoch, or starts the one after if nothing remains of it.

        Args:
            state: What `state_dict` gave. A state of other data, or of another order, is refused.

        Example:
            >>> data = nextbatch.load(np.zeros((10, 3)))
            >>> loader = data.batches(4)
            >>> x, _ = next(iter(loader))
            >>> resumed = data.batches(4)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [len(x) for x, _ in resumed]
            [4, 2]
        """
        self._epochs.load_state_dict(state)

    def close(self) -> None:
        """End any running loop and its threads, as `break` does. The loader can still start another.

        A `with` block closes its loader at the end.

        Example:
            >>> loader = nextbatch.load(np.zeros((10, 3))).batches(4)
            >>> batches = iter(loader)
            >>> x, _ = next(batches)
            >>> loader.close()
            >>> list(batches)
            []
        """
        self._epochs.close()

    def to_keras(self) -> Any:
        """The batches as a PyDataset, for Keras's `fit`, `evaluate` and `predict`.

        Data without labels needs `batches(..., shuffle=)`, since shuffled predictions would not line up with
        their rows. Data that keeps its order by default, or has a `transform`, does not.

        Example:
            >>> import keras
            >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
            >>> model.compile("sgd", "mse")
            >>> loader = nextbatch.load(np.zeros((10, 3)), np.ones(10)).batches(4, model=model)
            >>> history = model.fit(loader.to_keras(), epochs=2, verbose=0)
            >>> len(history.history["loss"])
            2
        """
        return frameworks.to_keras(self._epochs)

    def to_tf(self) -> Any:
        """The batches as a `tf.data.Dataset` with a length.

        Example:
            >>> dataset = nextbatch.load(np.zeros((10, 3)), np.ones(10)).batches(4).to_tf()
            >>> [len(x) for x, y in dataset]
            [4, 4, 2]
        """
        return frameworks.to_tf(self._epochs)

    def to_torch(self, **dataloader_options: Any) -> Any:
        """The batches as a torch IterableDataset, or as a DataLoader over one.

        A plain loop needs neither: `batches(..., to="torch")` gives tensors.

        Args:
            dataloader_options: Options of torch's DataLoader, such as `num_workers=2`. With any of them, the
                result is a DataLoader. The batch size and the order stay those of `batches`. Workers give
                tensors on the CPU, so they are refused beside another `device=`.

        Example:
            >>> dataset = nextbatch.load(np.zeros((10, 3)), np.ones(10)).batches(4).to_torch()
            >>> x, y = next(iter(dataset))
            >>> x.shape
            torch.Size([4, 3])
        """
        return frameworks.to_torch(self._epochs, **dataloader_options)

    @property
    def sampler(self) -> "_EpochSetter":
        """For Lightning, which tells the epoch to `loader.sampler.set_epoch`, also after a checkpoint.

        Example:
            >>> loader = nextbatch.load(np.zeros((10, 3))).batches(4)
            >>> loader.sampler.set_epoch(3)
            >>> loader.epoch
            3
        """
        return _EpochSetter(self._epochs)

    @property
    def batch_sampler(self) -> None:
        """None, as in a DataLoader over whole batches. Lightning asks for it wherever it finds `sampler`.

        Example:
            >>> nextbatch.load(np.zeros((10, 3))).batches(4).batch_sampler is None
            True
        """
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Loader: {self._epochs}>"


class _EpochSetter:
    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs

    def set_epoch(self, epoch: int) -> None:
        keeps_restored_position = self._epochs.resumed and epoch == self._epochs.epoch
        if not keeps_restored_position:
            self._epochs.epoch = epoch
