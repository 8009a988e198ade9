"""The Dataset: a source, some of its rows, and the recipe that makes them x and y."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nextbatch import splitting, summary, windowing
from nextbatch.core.errors import DataError
from nextbatch.core.foreign_names import explains_batch_size, hint_for_attribute
from nextbatch.core.options import Reference, whole_number
from nextbatch.core.trees import Array, leaves, map_tree, rebuild
from nextbatch.features.changed_arrays import measured_again
from nextbatch.features.classes import Weights, required
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import classes_of
from nextbatch.features.recipe_use import RecipeUse
from nextbatch.features.serving import Recipe
from nextbatch.loader.batch_options import Batch, OrderOptions, OutputOptions, Shard, Transform
from nextbatch.loader.collation import Collator
from nextbatch.loader.epochs import Epochs
from nextbatch.loader.loader import Loader
from nextbatch.loader.next_batch import NO_ORDER_OPTIONS, NO_OUTPUT_OPTIONS, NextBatch
from nextbatch.order.window_layout import WindowShape
from nextbatch.sources.groups import column_values
from nextbatch.sources.row_choices import has_repeats, row_numbers, subset_numbers
from nextbatch.sources.row_keys import mask_in_row_order
from nextbatch.splitting import LaterPart, SplitOptions
from nextbatch.windowing import SeriesOptions


class Dataset:
    """Rows that are ready to be batched. `nextbatch.load` makes one.

    `len(data)` is the number of samples, and `print(data)` says how the data was understood.

    Example:
        >>> data = nextbatch.load(np.zeros((100, 10), "float32"), np.arange(100) % 2)
        >>> print(data)
        Dataset of 100 rows from arrays
          x      float32 (n, 10)
          y      int64 (n,)
          order  shuffled
        >>> x, y = data.next_batch(32)
    """

    def __init__(
        self, encoder: Encoder, *, trains: bool, scattered: bool = False, later_part: LaterPart | None = None
    ) -> None:
        self._latest_encoder = encoder
        self._trains = trains  # it is shuffled by default, and the first part of a split gives the statistics
        self._scattered = scattered  # its rows were drawn at random
        self._later_part = later_part
        self._has_repeats = False  # a subset chose some rows twice
        self._next_batch = NextBatch(len(encoder.samples), trains)
        self._served: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._latest_encoder.samples)

    def __repr__(self) -> str:
        return summary.as_text(self._latest_encoder, self._trains)

    def _repr_html_(self) -> str:
        return summary.as_html(self._latest_encoder, self._trains)

    if not TYPE_CHECKING:  # or type checkers would pass any misspelt attribute

        def __getattr__(self, name: str) -> Any:
            hint = hint_for_attribute(name)
            if hint is None:
                return object.__getattribute__(self, name)
            raise AttributeError(f"a Dataset has no .{name}\n  Fix: {hint}")

    def __getitem__(self, rows: Any) -> Batch:
        """`(x, y)` for some rows, in the data's own order.

        Args:
            rows: A row number, a slice, a list of row numbers, or a mask with a boolean for each row.

        Example:
            >>> data = nextbatch.load([[1, 2], [3, 4], [5, 6]], [0, 1, 0])
            >>> x, y = data[1:]
            >>> x.tolist(), y.tolist()
            ([[3, 4], [5, 6]], [1, 0])
        """
        encoder = self._encoder
        self._note_delivery(encoder)
        chosen = row_numbers(mask_in_row_order(encoder.samples, rows), len(self))
        arrays = encoder.weighted(encoder.read_padded(chosen.reshape(-1)), chosen.reshape(-1))
        shaped = (array.reshape((*chosen.shape, *array.shape[1:]))[()] for array in arrays)
        return rebuild(encoder.x, shaped), rebuild(encoder.y, shaped), *shaped

    @property
    def features(self) -> Any:
        """The name of each value in a row of x. For a dict x, it is a dict of such lists.

        Example:
            >>> nextbatch.load("pets.csv", label="kind").features
            ['id', 'weight', 'colour']
        """
        return map_tree(lambda array: array.names, self._encoder.unfitted.x)

    @property
    def classes(self) -> list[Any] | None:
        """`classes[i]` is what label i stands for. It is None if the labels are numbers left as they are.

        Example:
            >>> nextbatch.load("pets.csv", label="kind").classes
            ['cat', 'dog']
        """
        return classes_of(self._encoder.unfitted)

    @property
    def categories(self) -> dict[str, list[Any]]:
        """For each column that is delivered as codes or one-hot, the value behind each code.

        Example:
            >>> nextbatch.load("pets.csv", label="kind").categories
            {'colour': ['black', 'brown', 'white']}
        """
        recipe = self._encoder.unfitted
        arrays = leaves(recipe.x)
        if self.classes is None:  # several columns of labels
            arrays += leaves(recipe.y)
        return {name: list(values) for array in arrays for name, values in array.categories.items()}

    @property
    def cardinalities(self) -> dict[str, int]:
        """For each feature that is delivered as codes, how many rows its embedding needs.

        That is more than its `categories`, since other data may have values that training did not.

        Example:
            >>> nextbatch.load("pets.csv", label="kind").cardinalities
            {'colour': 4}
        """
        arrays = leaves(self._encoder.recipe.x)
        return {name: count for array in arrays for name, count in array.cardinalities.items()}

    @property
    def class_weights(self) -> dict[int, float]:
        """A weight for each label, under which all classes count alike in a loss.

        A class with no rows in this Dataset gets 1.

        Example:
            >>> nextbatch.load(np.zeros((5, 2)), [0, 0, 0, 0, 1]).class_weights
            {0: 0.625, 1: 2.5}
        """
        encoder = self._checked_encoder()
        classes = required(encoder.classes, encoder.label_recipes, "class_weights")
        weights = len(self) / (len(classes.sizes) * classes.sizes)
        absent = dict.fromkeys(range(len(self.classes or ())), 1.0)
        return absent | dict(zip(classes.values.tolist(), weights.tolist(), strict=True))

    @property
    def recipe(self) -> Recipe:
        """What was learnt from the training rows. Save it, decode predictions with it, or pass it as `like=`.

        Example:
            >>> nextbatch.load("pets.csv", label="kind", scale="standard").recipe
            Recipe(3 features, scale='standard')
        """
        recipe = self._encoder.recipe
        assert isinstance(recipe, Recipe)
        return recipe

    def column(self, name: Reference) -> Array:
        """One column's own values, in the order of unshuffled batches.

        It is for matching predictions to rows. For windows, the values are those of each label's row, so
        several horizons give them the shape `(windows, horizons)`.

        Args:
            name: The column's name or position. It may be one that `drop=` left out.

        Example:
            >>> data = nextbatch.load("pets.csv", label="kind", drop="id")
            >>> data.column("id")[:3].tolist()
            [101, 102, 103]
        """
        return column_values(self._checked_encoder().samples, name)

    @explains_batch_size("give the size first: data.batches({})")
    def batches(
        self,
        size: int,
        *,
        shuffle: bool | None = None,
        seed: int | None = None,
        epoch: int = 0,
        drop_last: bool = False,
        one_hot: bool = False,
        lengths: bool = False,
        dtype: Any = None,
        model: Any = None,
        loss: Any = None,
        to: str = "numpy",
        device: Any = None,
        balance: Weights = None,
        shard: Shard = None,
        transform: Transform | None = None,
    ) -> Loader:
        """Make a Loader. Each `for` loop over it is one epoch of `(x, y)` pairs, with every row once.

        y is None if the data has no labels. With `weight=`, a batch is `(x, y, weight)`. Its arrays are
        yours to keep and to change.

        Args:
            size: The rows in a batch. With `shard=`, that is on each rank.
            shuffle: Whether each epoch has a new random order. By default it has, except for the later parts
                of a split and for `like=` data, whose predictions should line up with their rows.
            seed: A whole number that fixes the order of every epoch. By default one is drawn from NumPy's
                global generator, so `np.random.seed` fixes it too.
            epoch: The first epoch to serve, counted from 0.
            drop_last: Whether to leave out a last batch that has fewer than `size` rows.
            one_hot: Whether each label becomes a float32 row of zeros, with a 1 at its class.
            lengths: Whether an x that `pad=` fills up comes as `(padded, lengths)`.
            dtype: The dtype of x, such as "float32". A cast that would spoil a value is refused.
            model: The model to be trained, or a `Spec` of its shapes. The batches are reshaped and cast to
                suit it, and data that cannot fit raises a ShapeError with the cause and the fix.
            loss: The loss or its name, if the model does not know it. It decides the form of y.
            to: The kind of array to give: "numpy", "torch", "jax" or "tf".
            device: The device to put them on, such as "cuda". It needs `to=`.
            balance: True draws all classes equally often. A list or dict gives each class its share.
            shard: `(rank, world_size)` gives this process its own share of each epoch, and True finds those
                numbers from the running job. Shuffling then needs the same `seed` on every rank. False gives
                it all rows. In a running job of several processes, shuffled data needs one of the three.
            transform: A function from `x, y` to `x, y`, which is called on each batch of NumPy arrays.
                It gets them as it would without a model, and its result is fitted to the model. A further
                parameter named `rng` gets a NumPy Generator, so that random changes repeat with the seed.

        Example:
            >>> data = nextbatch.load(np.zeros((100, 784), "float32"), np.arange(100) % 10)
            >>> model = nextbatch.Spec((None, 28, 28), (None, 10), "categorical_crossentropy")
            >>> for x, y in data.batches(64, model=model):
            ...     print(x.shape, y.shape)
            (64, 28, 28) (64, 10)
            (36, 28, 28) (36, 10)
        """
        epochs = Epochs(
            self._delivering_encoder(),
            size,
            OrderOptions(shuffle=shuffle, seed=seed, epoch=epoch, balance=balance, shard=shard),
            OutputOptions(one_hot, dtype, model, loss, to, device, transform, lengths),
            drop_last=drop_last,
            trains=self._trains,
            served=self._served,
        )
        return Loader(epochs)

    @explains_batch_size("give the size first: data.next_batch({})")
    def next_batch(
        self,
        size: int,
        *,
        shuffle: bool | None = None,
        seed: int | None = None,
        epoch: int | None = None,
        drop_last: bool = False,
        one_hot: bool = False,
        lengths: bool = False,
        dtype: Any = None,
        model: Any = None,
        loss: Any = None,
        to: str = "numpy",
        device: Any = None,
        balance: Weights = None,
        shard: Shard = None,
        transform: Transform | None = None,
    ) -> Batch:
        """The next `size` rows as `(x, y)`, as often as you like. Each epoch is shuffled anew.

        A batch that reaches the end of an epoch is filled up from the next. The first call fixes `shuffle`,
        `seed`, `epoch`, `balance` and `shard`; later calls may leave them out, but not change them. All other
        options may differ from call to call. Several threads may call it at once.

        Args:
            size: The rows in the batch. With `shard=`, that is on each rank.
            shuffle: Whether each epoch has a new random order. By default it has, except for the later parts
                of a split and for `like=` data, whose predictions should line up with their rows.
            seed: A whole number that fixes the order of every epoch. By default one is drawn from NumPy's
                global generator, so `np.random.seed` fixes it too.
            epoch: The epoch to start in, 0 by default.
            drop_last: Changes nothing, since no batch is short. `batches` and `next_batch` can thus be given
                the same options.
            one_hot: Whether each label becomes a float32 row of zeros, with a 1 at its class.
            lengths: Whether an x that `pad=` fills up comes as `(padded, lengths)`.
            dtype: The dtype of x, such as "float32". A cast that would spoil a value is refused.
            model: The model to be trained, or a `Spec` of its shapes. The batches are reshaped and cast to
                suit it, and data that cannot fit raises a ShapeError with the cause and the fix.
            loss: The loss or its name, if the model does not know it. It decides the form of y.
            to: The kind of array to give: "numpy", "torch", "jax" or "tf".
            device: The device to put them on, such as "cuda". It needs `to=`.
            balance: True draws all classes equally often. A list or dict gives each class its share.
            shard: `(rank, world_size)` gives this process its own share of each epoch, and True finds those
                numbers from the running job. Shuffling then needs the same `seed` on every rank. False gives
                it all rows. In a running job of several processes, shuffled data needs one of the three.
            transform: A function from `x, y` to `x, y`, which is called on each batch of NumPy arrays.
                It gets them as it would without a model, and its result is fitted to the model. A further
                parameter named `rng` gets a NumPy Generator, so that random changes repeat with the seed.

        Example:
            >>> data = nextbatch.load(np.zeros((100, 10)), np.arange(100) % 2)
            >>> for step in range(5):
            ...     x, y = data.next_batch(64)
            >>> x.shape, data.epochs_completed
            ((64, 10), 3)
        """
        # The usual call has no options, and is spared comparing them with those of the call before.
        order, output = NO_ORDER_OPTIONS, NO_OUTPUT_OPTIONS
        if not (shuffle is None and seed is None and epoch is None and balance is None and shard is None):
            order = shuffle, seed, epoch, balance, shard
        if not (
            one_hot is False
            and lengths is False
            and dtype is None
            and model is None
            and loss is None
            and to == "numpy"
            and device is None
            and transform is None
        ):
            output = one_hot, dtype, model, loss, to, device, transform, lengths
        return self._next_batch.take(size, order, output, self._delivering_encoder)

    def arrays(
        self,
        *,
        one_hot: bool = False,
        lengths: bool = False,
        dtype: Any = None,
        model: Any = None,
        loss: Any = None,
        to: str = "numpy",
        device: Any = None,
    ) -> Batch:
        """All rows at once as `(x, y)`, in the data's own order: for evaluating a model.

        They are adapted just as batches are. They have to fit in memory, whatever `memory=` says.

        Args:
            one_hot: Whether each label becomes a float32 row of zeros, with a 1 at its class.
            lengths: Whether an x that `pad=` fills up comes as `(padded, lengths)`.
            dtype: The dtype of x, such as "float32". A cast that would spoil a value is refused.
            model: The model, or a `Spec` of its shapes. The arrays are reshaped and cast to suit it.
            loss: The loss or its name, if the model does not know it. It decides the form of y.
            to: The kind of array to give: "numpy", "torch", "jax" or "tf".
            device: The device to put them on, such as "cuda". It needs `to=`.

        Example:
            >>> test = nextbatch.load(np.zeros((3, 4)), [1, 0, 1])
            >>> x, y = test.arrays(model=nextbatch.Spec((None, 2, 2), (None, 2), "categorical_crossentropy"))
            >>> x.shape, y.tolist()
            ((3, 2, 2), [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]])
        """
        options = OutputOptions(one_hot, dtype, model, loss, to, device, lengths=lengths)
        return Collator.of(
            self._delivering_encoder(), options, size=None, short_batch=False, sharded=False
        ).whole()

    @property
    def epochs_completed(self) -> int:
        """How many whole epochs `next_batch` has handed over.

        Example:
            >>> data = nextbatch.load(np.zeros((10, 3)))
            >>> x, _ = data.next_batch(25)
            >>> data.epochs_completed
            2
        """
        return self._next_batch.epochs_completed

    def state_dict(self) -> dict[str, Any]:
        """The position of `next_batch`, to save beside the model's weights. It can be written as JSON.

        Example:
            >>> data = nextbatch.load(np.zeros((10, 3)))
            >>> x, _ = data.next_batch(14)
            >>> state = data.state_dict()
            >>> state["epoch"], state["position"]
            (1, 4)
        """
        return self._next_batch.state_dict(self._encoder)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make `next_batch` go on from a saved position.

        Args:
            state: What `state_dict` gave. A state of other data is refused.

        Example:
            >>> data, resumed = nextbatch.load(np.eye(10)), nextbatch.load(np.eye(10))
            >>> x, _ = data.next_batch(4)
            >>> resumed.load_state_dict(data.state_dict())
            >>> np.array_equal(resumed.next_batch(4)[0], data.next_batch(4)[0])
            True
        """
        self._next_batch.load_state_dict(state, self._checked_encoder())

    def subset(self, rows: Any) -> "Dataset":
        """A Dataset of some rows or windows, with the same recipe, so that each keeps its x and y.

        Args:
            rows: A mask with a boolean for each row, a slice, or row numbers in the order that you want.

        Example:
            >>> data = nextbatch.load(np.arange(5)[:, None], scale="minmax")
            >>> data.subset(data.column(0) < 3)[:][0].tolist()
            [[0.0], [0.25], [0.5]]
        """
        encoder = self._checked_encoder()
        numbers = subset_numbers(
            mask_in_row_order(encoder.samples, rows), len(self), encoder.samples.label_steps
        )
        subset = self._with(replace(encoder, samples=encoder.samples.narrowed([numbers])))
        subset._has_repeats |= has_repeats(numbers)
        return subset

    def split(
        self,
        *sizes: Any,
        seed: int = 0,
        shuffle: bool = True,
        stratify: Any = None,
        group: Any = None,
        time: Any = None,
    ) -> tuple["Dataset", ...]:
        """Cut the data into Datasets that share no row, such as for training and validation.

        The first part is the one to train on. It alone gives the statistics for `scale=` and `missing=`, and
        it alone is shuffled by default. Windows are cut by their `time=`, or else by position, unless `group`
        is given. Cut by time, a later window may look back at earlier rows, but no label crosses the cut.

        Args:
            sizes: The size of each part: fractions that add up to 1, or counts that add up to the rows.
                Or one mask, with a boolean for each row, which gives `(chosen, rest)`.
            seed: A whole number that fixes which rows go where.
            shuffle: False cuts by position, so that earlier rows train and later ones validate.
            stratify: What each part gets its fair share of. By default that is the label, if it names
                classes. True insists on that, False turns it off, and a column or an array says by what.
            group: A column, a list of names, or an array with a value for each row. Rows with the same value
                stay in one part, so that one patient or customer is never on both sides.
            time: A column or an array of dates or numbers. The past then trains and the future validates.
                Rows of one moment stay together, so the sizes are approximate. False lets `shuffle=False`
                cut by position although the newest rows come first.

        Example:
            >>> data = nextbatch.load(np.zeros((100, 3)), np.arange(100) % 2)
            >>> train, validation = data.split(0.8, 0.2)
            >>> len(train), len(validation)
            (80, 20)
        """
        encoder, options = self._encoder_to_split(), SplitOptions(seed, shuffle, stratify, group, time)
        if len(sizes) == 1 and (isinstance(sizes[0], list) or np.ndim(sizes[0])):
            parts = splitting.split_by_mask(encoder.samples, sizes[0], options)
            sizes = tuple(map(len, parts.samples))
        else:
            parts = splitting.split(encoder, sizes, options)
        self._refuse_to_train_a_later_part([size / sum(sizes) for size in sizes], options)
        return self._datasets_of(parts, are_folds=False)

    def folds(
        self,
        k: int,
        *,
        seed: int = 0,
        shuffle: bool = True,
        stratify: Any = None,
        group: Any = None,
        time: Any = None,
    ) -> list[tuple["Dataset", ...]]:
        """Pairs `(train, validation)` for cross-validation, in which each row validates once.

        Each pair has statistics of its own, from its training part. With `time=`, and for windows, a pair
        trains only on the past: there are `k + 1` periods, and each but the first validates once. Windows
        without `time=` are cut by position, and so each series by itself.

        Args:
            k: The number of pairs, at least 2.
            seed: A whole number that fixes which rows go where.
            shuffle: False makes each validation part a stretch of consecutive rows.
            stratify: What each part gets its fair share of, as for `split`.
            group: A column or an array whose equal values stay in one part, as for `split`.
            time: A column or an array of dates or numbers to cut by, as for `split`. False lets folds of
                windows train on later rows too.

        Example:
            >>> data = nextbatch.load(np.zeros((90, 3)), np.arange(90) % 2)
            >>> [(len(train), len(validation)) for train, validation in data.folds(3)]
            [(60, 30), (60, 30), (60, 30)]
            >>> [(len(train), len(validation)) for train, validation in data.folds(2, time=np.arange(90))]
            [(30, 30), (60, 30)]
        """
        k = whole_number(k, "the number of folds", 2)
        options = SplitOptions(seed, shuffle, stratify, group, time)
        self._refuse_to_train_a_later_part([1], options)
        pairs = splitting.folds(self._encoder_to_split(), k, options)
        return [self._datasets_of(pair, are_folds=True) for pair in pairs]

    def windows(
        self,
        length: int,
        horizon: int | Iterable[int] = 1,
        stride: int = 1,
        *,
        group: Any = None,
        time: Any = None,
        freq: Any = None,
    ) -> "Dataset":
        """A Dataset whose samples are runs of consecutive rows, for forecasting and other sequence models.

        No window crosses from one series to the next, or over a row that was left out. Without `time=`, none
        crosses from one file to the next either.

        Args:
            length: The rows in a window.
            horizon: How many rows after a window's last its label lies. Several, such as `range(1, 8)`, give
                y an axis with a label for each.
            stride: How many rows after one window's start the next starts.
            group: A column, a list of names, or an array with a value for each row, that tells several
                series apart.
            time: A column or an array of dates or numbers, the name of a pandas index, or the names of a date
                and a time of day. It orders each series, and splits then cut by it.
                Without it the rows are taken as they stand; False insists on that, whatever their dates say.
            freq: The step from one row of a series to the next, so that no window spans a gap: such as "1D",
                "h", "15min", "W", "B" for working days, "MS" for months, a timedelta, or a number.

        Example:
            >>> days = np.arange(10)[::-1]
            >>> x, y = nextbatch.load(days[:, None], 10 * days).windows(3, horizon=[1, 2], time=days)[0]
            >>> x.tolist(), y.tolist()
            ([[0], [1], [2]], [30, 40])
        """
        shape, options = WindowShape.of(length, horizon, stride), SeriesOptions(group, time, freq)
        return self._with(windowing.windows(self._checked_encoder(), shape, options, self._scattered))

    def last_windows(
        self,
        length: int | None = None,
        *,
        group: Any = None,
        time: Any = None,
        freq: Any = None,
        drop_short: bool = False,
    ) -> "Dataset":
        """The newest window of each series, to forecast what follows it. Its y is None.

        Each ends with the series' last row in this Dataset, and `column` gives the values of that row. Call
        it on the last part of a split of windows, or on rows that were loaded with `like=`: both have the
        statistics that the model was trained with.

        Args:
            length: The rows in a window. A Dataset of windows knows it already, as it does the next three.
            group: What tells the series apart, as for `windows`.
            time: What orders each series, as for `windows`.
            freq: The step from one row to the next, as for `windows`.
            drop_short: Whether to leave out a series that has too few rows since its start or its last gap.
                By default that is refused, so that no series goes without a forecast unnoticed.

        Example:
            >>> data = nextbatch.load([[1, 10], [2, 20], [1, 11], [2, 21], [1, 12]], features=1)
            >>> latest = data.last_windows(2, group=0)
            >>> latest.column(0).tolist(), latest[:][0].tolist()
            ([1, 2], [[[11], [12]], [[20], [21]]])
        """
        options = SeriesOptions(group, time, freq)
        encoder = windowing.last_windows(
            self._checked_encoder(), length, options, drop_short, self._scattered
        )
        return Dataset(encoder, trains=False)

    @property
    def _encoder(self) -> Encoder:
        """Parts of a split share their arrays, so another may have noticed that they changed."""
        if self._latest_encoder.revision != self._latest_encoder.samples.source.revision:
            self._latest_encoder = measured_again(self._latest_encoder)
        return self._latest_encoder

    def _checked_encoder(self) -> Encoder:
        """For work that relies on what was measured, since the user's arrays may have changed."""
        self._latest_encoder.samples.source.look_for_changes()
        return self._encoder

    def _delivering_encoder(self) -> Encoder:
        encoder = self._checked_encoder()
        self._note_delivery(encoder)
        return encoder

    def _note_delivery(self, encoder: Encoder) -> None:
        """Rows that train settle which statistics the model knows. All others must have the same."""
        recipe = encoder.recipe
        assert isinstance(recipe, Recipe)
        if self._trains:
            recipe.use.note_training(recipe)
        else:
            recipe.use.check(recipe, "xy" if encoder.has_labels else "x")

    def _with(self, encoder: Encoder) -> "Dataset":
        """Other samples, in the same role."""
        dataset = Dataset(
            encoder, trains=self._trains, scattered=self._scattered, later_part=self._later_part
        )
        dataset._has_repeats = self._has_repeats
        return dataset

    def _encoder_to_split(self) -> Encoder:
        if self._has_repeats:
            raise DataError.of(
                "this subset has some rows more than once, so a split could put one row on both sides",
                fix="split first, and then take the subset of the training part",
            )
        return self._checked_encoder()

    def _refuse_to_train_a_later_part(self, shares: Sequence[float], options: SplitOptions) -> None:
        if self._later_part is not None:
            own = len(splitting.own_rows(self._encoder.samples))
            raise self._later_part.refusal([share * own for share in shares], options)

    def _datasets_of(self, parts: splitting.Parts, *, are_folds: bool) -> tuple["Dataset", ...]:
        all_rows = [splitting.own_rows(samples) for samples in parts.samples]
        encoder = self._encoder
        if self._trains:
            assert isinstance(encoder.loaded, Recipe)
            loaded = replace(encoder.loaded, use=RecipeUse(encoder.loaded.use, are_folds))
            encoder = replace(encoder, training=all_rows[0], loaded=loaded)
        encoder = replace(
            encoder,
            grouped_by_column=encoder.grouped_by_column or parts.rest_on_a_column,
            changes=[*encoder.changes, *parts.changes],
        )
        datasets, scattered = [], self._scattered or parts.are_scattered
        for samples, rows in zip(parts.samples, all_rows, strict=True):
            later_part = None
            if self._trains and len(rows) > len(all_rows[0]):
                later_part = LaterPart([len(other) for other in all_rows if other is not rows], parts.options)
            trains = self._trains and rows is all_rows[0]
            own = replace(encoder, samples=samples)
            datasets.append(Dataset(own, trains=trains, scattered=scattered, later_part=later_part))
        return tuple(datasets)


def encoder_of(data: Dataset) -> Encoder:
    """The samples and the recipe behind a Dataset, for `check` and the command line."""
    return data._checked_encoder()
