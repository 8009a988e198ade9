"""The code that a fix offers, as each framework spells it. These are only texts: nothing is imported."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    """Each entry completes a sentence. The defaults are Keras's, whose names a Spec uses too."""

    class_loss: str = "`loss='sparse_categorical_crossentropy'`"  # for one class a row
    soft_loss: str = "`loss='categorical_crossentropy'`"  # for rows of probabilities
    binary_loss: str = "a sigmoid with `loss='binary_crossentropy'`"  # for a yes or no from each unit
    number_loss: str = "`loss='mse'`"
    one_prediction: str = "`Flatten()`, pooling, or `return_sequences=False`"  # from one for each step
    embedding: str = "`Embedding({}, ...)`"  # {} is its number of rows
    ignoring: str = "`ignore_class={}`"  # the loss's option to skip the label {}; empty if there is none


KERAS = Wording()
TORCH = Wording(
    class_loss="`loss=torch.nn.CrossEntropyLoss()`",
    soft_loss="`loss=torch.nn.CrossEntropyLoss()`",
    binary_loss="no activation, with `loss=torch.nn.BCEWithLogitsLoss()`, which applies the sigmoid",
    number_loss="`loss=torch.nn.MSELoss()`",
    one_prediction="`nn.Flatten()`, pooling, or the last step, `out[:, -1]`",
    embedding="`nn.Embedding({}, ...)`",
    ignoring="`ignore_index={}`",
)
JAX = Wording(
    class_loss="`loss=optax.softmax_cross_entropy_with_integer_labels`",
    soft_loss="`loss=optax.softmax_cross_entropy`",
    binary_loss="no activation, with `loss=optax.sigmoid_binary_cross_entropy`",
    number_loss="`loss=optax.squared_error`",
    one_prediction="`out.reshape(len(out), -1)`, pooling, or the last step, `out[:, -1]`",
    embedding="`Embed({}, ...)` in Flax",
    ignoring="",
)
TF1 = Wording(
    class_loss="`tf.losses.sparse_softmax_cross_entropy`",
    soft_loss="`tf.losses.softmax_cross_entropy`",
    binary_loss="no activation, with `tf.losses.sigmoid_cross_entropy`",
    number_loss="`tf.losses.mean_squared_error`",
    one_prediction="`tf.reshape`, pooling, or the last step, `out[:, -1]`",
    embedding="a variable of shape `({}, ...)`",
    ignoring="",
)
TFLEARN = Wording(
    class_loss="`loss='categorical_crossentropy'`",
    binary_loss="no activation, with `loss='binary_crossentropy'`",
    number_loss="`loss='mean_square'`",
    one_prediction="`flatten(net)`, pooling, or `return_seq=False`",
    embedding="`embedding(net, input_dim={}, ...)`",
    ignoring="",
)
SKLEARN = Wording(
    class_loss="a classifier",
    soft_loss="a regressor",
    binary_loss="`MultiOutputClassifier(model)`",
    number_loss="a regressor",
)
