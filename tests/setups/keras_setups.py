"""Set-ups with Keras 3: first the valid ones, then the mistakes. The errors are those of TensorFlow."""

import keras
import numpy as np
import pandas as pd
from keras import layers, losses, ops

from nextbatch import load
from setups.table import (
    APPLIED_TWICE,
    BATCH_SIZE,
    COUNTED_FROM_ONE,
    MULTI_HOT,
    OUT_OF_REACH,
    ROWS,
    Setup,
    Step,
    Table,
    f32,
    fractions,
    integers,
    labels,
    multi_hot,
    numbers,
    one_hot,
    padded_ids,
    pixels,
    signs,
    soft_labels,
    targets,
    windows_by_hand,
    with_nan,
)

table = Table()
valid, mistake = table.valid, table.mistake

SPARSE = "sparse_categorical_crossentropy"
CATEGORICAL = "categorical_crossentropy"
BINARY = "binary_crossentropy"


def built(build):
    keras.utils.set_random_seed(0)
    return build()


def our_batch(setup):
    return setup.batch_of_nextbatch(model=setup.model)


def train(setup, x, y):
    if not setup.model.built:
        setup.model(x)
    before = weights(setup.model)
    loss = setup.model.train_on_batch(x, y, return_dict=True)["loss"]
    return Step(float(loss), before, weights(setup.model))


def weights(model):
    return np.concatenate([weight.numpy().astype(float).ravel() for weight in model.trainable_weights])


def compiled(model, loss):
    model.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=True)  # one step does not repay tracing
    return model


def sequential(shape, stack, loss, dtype=None):
    return compiled(keras.Sequential([keras.Input(shape, dtype=dtype), *stack]), loss)


def mlp(inputs, outputs, activation, loss):
    return sequential((inputs,), [layers.Dense(7, "relu"), layers.Dense(outputs, activation)], loss)


def cnn(shape, loss):
    """For four classes."""
    return sequential(shape, [layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(4, "softmax")], loss)


def bag_of_words(vocabulary):
    stack = [layers.Embedding(vocabulary, 4, mask_zero=True), layers.GlobalAveragePooling1D()]
    return sequential((6,), [*stack, layers.Dense(1, "sigmoid")], BINARY)


def wide_and_deep(container):
    """`container(prices, shop)` arranges the two inputs."""
    prices, shop = keras.Input((5,), name="prices"), keras.Input((1,), dtype="int32", name="shop")
    joined = layers.Concatenate()([prices, layers.Flatten()(layers.Embedding(6, 2)(shop))])
    return compiled(keras.Model(container(prices, shop), layers.Dense(1)(joined)), "mse")


def as_list(prices, shop):
    return [prices, shop]


def as_dict(prices, shop):
    return {"prices": prices, "shop": shop}


# Valid: labels and losses


@valid
def integer_labels_for_a_categorical_loss():
    x = numbers(5)
    return Setup((x, labels(3)), mlp(5, 3, "softmax", CATEGORICAL), by_hand=(x, one_hot(3)))


@valid
def one_hot_labels_for_a_sparse_loss_on_logits():
    x = numbers(5)
    model = mlp(5, 3, None, losses.SparseCategoricalCrossentropy(from_logits=True))
    return Setup((x, one_hot(3)), model, by_hand=(x, labels(3)))


@valid
def data_frame_with_yes_and_no():
    frame = pd.DataFrame(numbers(4), columns=list("abcd")).assign(churn=np.array(["no", "yes"])[labels(2)])
    return Setup(load(frame, label="churn"), mlp(4, 1, "sigmoid", BINARY), by_hand=(numbers(4), labels(2)))


@valid
def soft_labels_with_smoothing():
    model = mlp(5, 3, "softmax", losses.CategoricalCrossentropy(label_smoothing=0.1))
    return Setup((numbers(5), soft_labels(3)), model)


@valid
def multi_label_with_a_focal_loss():
    return Setup((numbers(5), multi_hot(4)), mlp(5, 4, "sigmoid", losses.BinaryFocalCrossentropy()))


@valid
def hinge_with_signs():
    return Setup((numbers(5), f32(signs())), mlp(5, 1, "tanh", "hinge"))


@valid
def hinge_with_zeros_and_ones_that_keras_converts():
    return Setup((numbers(5), labels(2)), mlp(5, 1, None, "squared_hinge"))


@valid
def poisson_counts():
    return Setup((numbers(5), integers(9)), mlp(5, 1, "exponential", "poisson"))


@valid
def gaussian_likelihood_of_two_outputs_and_one_target():
    def likelihood(y, out):
        mean, log_variance = out[:, 0], out[:, 1]
        return (log_variance + ops.square(y - mean) / ops.exp(log_variance)) / 2

    return Setup((numbers(5), targets()), mlp(5, 2, None, likelihood))


@valid
def custom_loss_that_squeezes():
    return Setup((numbers(5), targets()), mlp(5, 1, None, lambda y, out: ops.abs(ops.ravel(y) - out[:, 0])))


@valid
def prices_from_a_rescaled_sigmoid():
    stack = [layers.Dense(1, "sigmoid"), layers.Rescaling(500.0)]
    return Setup((numbers(5), fractions() * 500), sequential((5,), stack, "mae"))


@valid
def cosine_similarity_to_long_vectors():
    return Setup((numbers(5), targets(4) * 10), mlp(5, 4, "tanh", "cosine_similarity"))


# Valid: pictures


@valid
def flat_pixels_for_a_convolution():
    x, y = pixels(36), labels(4)
    return Setup(load(x, y, scale=255), cnn((6, 6, 1), SPARSE), by_hand=(x.reshape(-1, 6, 6, 1) / 255, y))


@valid
def uint8_pictures_with_rescaling_and_batch_norm():
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Dropout(0.2)]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(4), layers.Softmax()]
    return Setup((pixels(6, 6, 3), labels(4)), sequential((None, None, 3), stack, SPARSE))


@valid
def segmentation_with_an_ignored_class():
    masks = integers(4, 6, 6).astype(np.uint8)
    masks[:, 0] = 255
    loss = losses.SparseCategoricalCrossentropy(ignore_class=255)
    return Setup(
        (fractions(6, 6, 3), masks), sequential((6, 6, 3), [layers.Conv2D(4, 1, activation="softmax")], loss)
    )


@valid
def binary_masks_without_a_channel_axis():
    x, masks = fractions(6, 6, 3), integers(2, 6, 6) == 1
    model = sequential((6, 6, 3), [layers.Conv2D(1, 1, activation="sigmoid")], losses.Dice())
    return Setup((x, masks), model, by_hand=(x, f32(masks)[..., None]))


@valid
def autoencoder_through_a_transform():
    x = fractions(9)
    return Setup((x, None), mlp(9, 9, "sigmoid", BINARY), by_hand=(x, x), transform=lambda x, _: (x, x))


# Valid: sequences


@valid
def padded_ids_for_a_masking_embedding():
    return Setup((padded_ids(20, 6), labels(2)), bag_of_words(20))


@valid
def boolean_attention_mask():
    steps, mask = keras.Input((6, 4)), keras.Input((6, 6), dtype="bool")
    attended = layers.MultiHeadAttention(1, 2)(steps, steps, attention_mask=mask)
    model = compiled(keras.Model((steps, mask), layers.Dense(1)(attended[:, 0])), "mse")
    visible = np.repeat(padded_ids(20, 6)[:, None] != 0, 6, axis=1)
    return Setup(((numbers(6, 4), visible), targets()), model)


@valid
def windows_for_an_lstm():
    series, target = numbers(3), targets()
    model = sequential((4, 3), [layers.LSTM(2), layers.Dense(1)], "huber")
    return Setup(load(series, target).windows(4), model, by_hand=windows_by_hand(series, target, 4))


@valid
def stateful_layer_with_a_fixed_batch_size():
    stack = [keras.Input(batch_shape=(BATCH_SIZE, 4, 3)), layers.SimpleRNN(2, stateful=True), layers.Dense(1)]
    return Setup((numbers(4, 3), targets()), compiled(keras.Sequential(stack), "mse"))


@valid
def ctc_with_fewer_labels_than_steps():
    return Setup((numbers(7, 4), padded_ids(6, 3)), sequential((7, 4), [layers.Dense(6)], losses.CTC()))


# Valid: kinds of model


@valid
def list_of_inputs():
    x = [numbers(5), labels(6)[:, None]]
    return Setup((x, targets()), wide_and_deep(as_list))


@valid
def dict_of_inputs_from_a_data_frame():
    frame = pd.DataFrame(numbers(5), columns=list("abcde")).assign(shop=labels(6), sales=targets())
    data = load(frame, features={"shop": ["shop"], "prices": list("abcde")}, label="sales")
    return Setup(data, wide_and_deep(as_dict), by_hand=(as_dict(numbers(5), labels(6)[:, None]), targets()))


@valid
def dict_of_outputs_with_a_loss_each():
    x = keras.Input((5,))
    outputs = {"kind": layers.Dense(3, "softmax")(x), "age": layers.Dense(1)(x)}
    model = compiled(keras.Model(x, outputs), {"kind": SPARSE, "age": "mae"})
    return Setup((numbers(5), {"kind": labels(3), "age": targets()}), model)


@valid
def average_of_an_ensemble():
    x = keras.Input((5,))
    average = layers.Average()([layers.Dense(3, "softmax")(x) for _ in range(2)])
    return Setup((numbers(5), labels(3)), compiled(keras.Model(x, average), SPARSE))


@valid
def unbuilt_sequential():
    return Setup((numbers(5), labels(3)), compiled(keras.Sequential([layers.Dense(3, "softmax")]), SPARSE))


@valid
def subclass_that_adds_its_own_loss():
    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encode, self.decode = layers.Dense(2), layers.Dense(5)

        def call(self, x):
            rebuilt = self.decode(self.encode(x))
            self.add_loss(ops.mean(ops.square(rebuilt - x)))
            return rebuilt

    return Setup((numbers(5), None), compiled(Autoencoder(), None))


@valid
def large_features_with_a_normalization_layer():
    x = numbers(5) * 1e6
    normalization = layers.Normalization(mean=x.mean(axis=0), variance=x.var(axis=0))
    return Setup((x, targets()), sequential((5,), [normalization, layers.Dense(1)], "mse"))


@valid
def bfloat16_input():
    x, y = f32(numbers(5)), labels(3)
    stack = [layers.Dense(7, dtype="mixed_bfloat16"), layers.Dense(3, "softmax")]
    return Setup((x, y), sequential((5,), stack, SPARSE, dtype="bfloat16"))


@valid
def from_logits_after_a_softmax():
    """TensorFlow gets the logits back. The other backends do not, and there it is refused."""
    return Setup((numbers(5), labels(3)), mlp(5, 3, "softmax", losses.SparseCategoricalCrossentropy(True)))


@valid
def bytes_that_a_subclass_centres():
    class Centred(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(3, "softmax")

        def call(self, x):
            return self.head((x - 128) / 128)

    model = Centred()
    model(f32(pixels(5)))
    return Setup((pixels(5), labels(3)), compiled(model, SPARSE), by_hand=(f32(pixels(5)), labels(3)))


@valid
def classes_first_for_a_loss_that_knows():
    y = np.eye(3)[integers(3, 7)].transpose(0, 2, 1)
    model = sequential((3, 7), [layers.Dense(7), layers.Softmax(1)], losses.CategoricalCrossentropy(axis=1))
    return Setup((numbers(3, 7), y), model)


# Mistakes: labels, the last layer and the loss


@mistake(COUNTED_FROM_ONE, raises="outside the valid range")
def labels_from_one():
    return Setup((numbers(5), labels(3) + 1), mlp(5, 3, "softmax", SPARSE))


@mistake("from_logits|softmax")
def logits_without_from_logits():
    """The logits are clipped to 0..1 as if they were probabilities."""
    return Setup((numbers(5), labels(3)), mlp(5, 3, None, SPARSE))


@mistake("softmax", APPLIED_TWICE)
def from_logits_after_a_softmax_and_a_reshape():
    """The reshape hides the logits, so the loss applies a second softmax."""
    stack = [layers.Dense(3, "softmax"), layers.Reshape((3,))]
    return Setup((numbers(5), labels(3)), sequential((5,), stack, losses.SparseCategoricalCrossentropy(True)))


@mistake("softmax", "sigmoid")
def softmax_on_one_unit():
    """The output is always 1."""
    return Setup((numbers(5), labels(2)), mlp(5, 1, "softmax", BINARY))


@mistake(BINARY)
def categorical_loss_on_one_sigmoid():
    """Keras divides the one output by itself, so the reported loss is always 0."""
    return Setup((numbers(5), f32(labels(2))[:, None]), mlp(5, 1, "sigmoid", CATEGORICAL))


@mistake("sigmoid|from_logits")
def tanh_for_a_binary_loss():
    """Negative outputs are clipped, and have no gradient."""
    return Setup((numbers(5), labels(2)), mlp(5, 1, "tanh", BINARY))


@mistake(r"\b3 (distinct|classes|labels|units|outputs)|0 to 2")
def three_classes_for_a_binary_loss():
    """For the label 2 the loss falls without limit."""
    return Setup((numbers(5), labels(3)), mlp(5, 1, "sigmoid", BINARY))


@mistake(MULTI_HOT)
def multi_hot_labels_for_a_softmax():
    """A softmax cannot give two classes a probability of 1 each."""
    return Setup((numbers(5), multi_hot(4)), mlp(5, 4, "softmax", CATEGORICAL))


@mistake(r"\b4\b", r"\b3\b", raises="same shape")
def one_hot_labels_of_another_width():
    return Setup((numbers(5), one_hot(4)), mlp(5, 3, "softmax", CATEGORICAL))


@mistake("sigmoid", OUT_OF_REACH)
def prices_for_a_sigmoid():
    """The output cannot pass 1."""
    return Setup((numbers(5), fractions() * 500), mlp(5, 1, "sigmoid", "mse"))


# Mistakes: shapes and inputs


@mistake("batch size|batch axis", raises="shape")
def batch_size_in_the_input_shape():
    return Setup(
        (numbers(5), targets()), sequential((BATCH_SIZE, 5), [layers.Flatten(), layers.Dense(1)], "mse")
    )


@mistake("number of rows|row count|number of samples", raises="shape")
def whole_shape_of_the_data_as_the_input_shape():
    return Setup((numbers(5), targets()), sequential((ROWS, 5), [layers.Flatten(), layers.Dense(1)], "mse"))


@mistake("windows|time axis|sequence", raises="shape")
def table_for_an_lstm():
    return Setup((numbers(3), targets()), sequential((4, 3), [layers.LSTM(2), layers.Dense(1)], "mse"))


@mistake("return_sequences|each step|every step|pool|flatten", raises="shape")
def sequence_output_for_one_label():
    stack = [layers.SimpleRNN(2, return_sequences=True), layers.Dense(5, "softmax")]
    return Setup((numbers(4, 3), labels(5)), sequential((4, 3), stack, SPARSE))


@mistake("channel", raises="shape")
def pictures_with_an_alpha_channel():
    return Setup((fractions(6, 6, 4), labels(4)), cnn((6, 6, 3), SPARSE))


@mistake(r"\b9, 9\b", r"\b6, 6\b", raises="shape")
def pictures_of_another_size():
    return Setup((fractions(9, 9, 3), labels(4)), cnn((6, 6, 3), SPARSE))


@mistake(r"\b(2|two) (inputs|arrays)|shop", raises="expects 2")
def one_table_for_two_inputs():
    return Setup((np.column_stack([numbers(5), labels(6)]), targets()), wide_and_deep(as_list))


@mistake("shop", "store", raises="shop")
def input_under_another_name():
    return Setup(({"prices": numbers(5), "store": labels(6)[:, None]}, targets()), wide_and_deep(as_dict))


# Mistakes: values


@mistake("embedding", r"\b2[01]\b", raises=r"not in \[0, 20\)")
def input_dim_equal_to_the_highest_id():
    return Setup((padded_ids(21, 6), labels(2)), bag_of_words(20))


@mistake("embedding", "scale|scaling|fraction|whole number")
def ids_scaled_to_fractions():
    """The embedding cuts the fractions off, so nearly every word becomes the padding."""
    return Setup((padded_ids(20, 6) / 19, labels(2)), bag_of_words(20))


@mistake(r"\bNaN\b|missing")
def missing_features():
    """One step makes the weights NaN."""
    return Setup((with_nan(numbers(5)), labels(3)), mlp(5, 3, "softmax", SPARSE))


@mistake("axis 1", "axis 3")
def softmax_along_the_height_of_one_hot_masks():
    """The classes of a pixel do not compete."""
    model = sequential((6, 6, 1), [layers.Conv2D(3, 1), layers.Softmax(1)], CATEGORICAL)
    return Setup((numbers(6, 6, 1), np.eye(3)[integers(3, 6, 6)]), model)


@mistake("`alpha`", r"\b2\b", r"\b3\b", raises="shapes")
def focal_weights_of_another_length():
    loss = losses.CategoricalFocalCrossentropy(alpha=[0.2, 0.8])
    return Setup((numbers(5), one_hot(3)), mlp(5, 3, "softmax", loss))
