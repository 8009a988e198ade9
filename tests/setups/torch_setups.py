"""Set-ups with torch: first the valid ones, then the mistakes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from nextbatch import load
from setups.table import (
    APPLIED_TWICE,
    COUNTED_FROM_ONE,
    MINUS_ONE,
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
    map_arrays,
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


def built(build):
    torch.manual_seed(0)
    return build()


def our_batch(setup):
    return setup.batch_of_nextbatch(model=setup.model, to="torch")


def train(setup, x, y):
    x, y = map_arrays(torch.as_tensor, (x, y))
    loss = loss_of(setup, x, y)
    before = weights(setup.model)  # after the forward pass, in which lazy layers get theirs
    loss.backward()
    torch.optim.SGD(setup.model.parameters(), lr=0.1).step()
    return Step(loss.item(), before, weights(setup.model))


def loss_of(setup, x, y):
    if setup.objective:
        return setup.objective(setup.model, x, y)
    if isinstance(x, dict):
        return setup.loss(setup.model(**x), y)
    if isinstance(x, tuple):
        return setup.loss(setup.model(*x), y)
    return setup.loss(setup.model(x), y)


def weights(model):
    return torch.cat([weight.detach().double().flatten() for weight in model.parameters()]).numpy()


class Apply(nn.Module):
    """A line of a user's `forward`, as a layer."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def mlp(inputs, outputs, *last):
    return nn.Sequential(nn.Linear(inputs, 7), nn.ReLU(), nn.Linear(7, outputs), *last)


def cnn(channels, classes):
    """For pictures of 6 by 6."""
    return nn.Sequential(nn.Conv2d(channels, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, classes))


def last_step(recurrent, outputs):
    return nn.Sequential(
        recurrent, Apply(lambda out: out[0][:, -1]), nn.Linear(recurrent.hidden_size, outputs)
    )


def bag_of_words(vocabulary, classes):
    return nn.Sequential(nn.Embedding(vocabulary, 4), Apply(lambda x: x.mean(dim=1)), nn.Linear(4, classes))


def info_nce(first, second):
    similarity = functional.normalize(first) @ functional.normalize(second).T
    return functional.cross_entropy(similarity / 0.5, torch.arange(len(first)))


class TextEncoder(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.words = nn.Embedding(20, 4, padding_idx=0)
        self.encoder = nn.TransformerEncoderLayer(4, 2, dim_feedforward=6, batch_first=batch_first)
        self.head = nn.Linear(4, 3)

    def forward(self, tokens, padding=None):
        return self.head(self.encoder(self.words(tokens), src_key_padding_mask=padding).mean(dim=1))


class AttentionPool(nn.Module):
    """`hide(scores, mask)` is the user's way to keep the padding out."""

    def __init__(self, hide):
        super().__init__()
        self.hide = hide
        self.words, self.score, self.head = nn.Embedding(20, 4), nn.Linear(4, 1), nn.Linear(4, 3)

    def forward(self, input_ids, attention_mask):
        words = self.words(input_ids)
        attention = self.hide(self.score(words).squeeze(-1), attention_mask).softmax(dim=1)
        return self.head((attention.unsqueeze(-1) * words).sum(dim=1))


class Recommender(nn.Module):
    def __init__(self, users, films):
        super().__init__()
        self.users, self.films = nn.Embedding(users, 4), nn.Embedding(films, 4)

    def forward(self, x):
        return (self.users(x[:, 0]) * self.films(x[:, 1])).sum(dim=1)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = mlp(5, 4)

    def forward(self, left, right):
        return self.tower(left), self.tower(right)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.kind, self.price = nn.Linear(5, 3), nn.Linear(5, 1)

    def forward(self, x):
        return {"kind": self.kind(x), "price": self.price(x).squeeze(1)}


# Valid: classes and other labels


@valid
def float64_table_and_int32_labels():
    x, y = numbers(5), labels(3)
    return Setup((x, y.astype(np.int32)), mlp(5, 3), nn.CrossEntropyLoss(), by_hand=(f32(x), y))


@valid
def data_frame_with_text_labels():
    frame = pd.DataFrame(numbers(4), columns=list("abcd"))
    frame["species"] = np.array(["ash", "birch", "cedar"])[labels(3)]
    by_hand = f32(numbers(4)), labels(3)
    return Setup(load(frame, label="species"), mlp(4, 3), functional.cross_entropy, by_hand)


@valid
def labels_as_a_column_of_floats():
    x, y = numbers(5), labels(3)
    model = mlp(5, 3, nn.LogSoftmax(dim=1))
    return Setup((x, y[:, None].astype(float)), model, nn.NLLLoss(), by_hand=(f32(x), y))


@valid
def weighted_and_smoothed_classes():
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 0.5]), label_smoothing=0.1)
    return Setup((numbers(5), labels(3)), mlp(5, 3, nn.Dropout(0.2)), loss)


@valid
def soft_labels_from_a_teacher():
    return Setup((numbers(5), soft_labels(3)), mlp(5, 3), nn.CrossEntropyLoss())


@valid
def distillation_with_kl_divergence():
    model = mlp(5, 3, nn.LogSoftmax(dim=-1))
    return Setup((numbers(5), soft_labels(3)), model, nn.KLDivLoss(reduction="batchmean"))


@valid
def integer_labels_for_one_logit():
    x, y = numbers(5), labels(2)
    return Setup((x, y), mlp(5, 1), nn.BCEWithLogitsLoss(), by_hand=(f32(x), f32(y)[:, None]))


@valid
def boolean_labels_for_a_squeezed_sigmoid():
    x, y = numbers(5), labels(2) == 1
    model = mlp(5, 1, nn.Sigmoid(), Apply(torch.squeeze))
    return Setup((x, y), model, nn.BCELoss(), by_hand=(f32(x), f32(y)))


@valid
def multi_label():
    x, y = numbers(5), multi_hot(4)
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.full((4,), 2.0))
    return Setup((x, y), mlp(5, 4), loss, by_hand=(f32(x), f32(y)))


@valid
def soft_margin_with_signs():
    x, y = numbers(5), signs()
    return Setup((x, y), mlp(5, 1), nn.SoftMarginLoss(), by_hand=(f32(x), f32(y)[:, None]))


@valid
def multi_class_hinge():
    return Setup((numbers(5), labels(3)), mlp(5, 3), nn.MultiMarginLoss())


@valid
def focal_loss_module():
    class FocalLoss(nn.Module):
        def forward(self, logits, y):
            entropy = functional.cross_entropy(logits, y, reduction="none")
            return ((1 - torch.exp(-entropy)) ** 2 * entropy).mean()

    return Setup((numbers(5), labels(3)), mlp(5, 3), FocalLoss())


# Valid: regression and custom losses


@valid
def flat_targets_for_one_output():
    x, y = numbers(5), targets()
    return Setup((x, y), mlp(5, 1), nn.MSELoss(), by_hand=(f32(x), f32(y)[:, None]))


@valid
def custom_loss_that_squeezes():
    return Setup((numbers(5), targets()), mlp(5, 1), lambda out, y: (out[:, 0] - y).abs().mean())


@valid
def custom_loss_that_unsqueezes_its_targets():
    return Setup((numbers(5), targets()), mlp(5, 1), lambda out, y: (out - y.unsqueeze(1)).square().mean())


@valid
def custom_loss_that_needs_a_column():
    def root_mean_square(out, y):
        return (out - y).square().mean().sqrt()

    x, y = numbers(5), targets()
    return Setup((x, y), mlp(5, 1), root_mean_square, by_hand=(f32(x), f32(y)[:, None]))


@valid
def quantile_loss_that_broadcasts_on_purpose():
    def pinball(out, y):
        quantiles = torch.tensor([0.1, 0.5, 0.9])
        return torch.maximum(quantiles * (y - out), (quantiles - 1) * (y - out)).mean()

    return Setup((numbers(5), targets(1)), mlp(5, 3), pinball)


@valid
def poisson_counts():
    x, y = numbers(5), integers(9)
    return Setup((x, y), mlp(5, 1), nn.PoissonNLLLoss(), by_hand=(f32(x), f32(y)[:, None]))


@valid
def gaussian_likelihood_of_a_mean_and_a_variance():
    loss = nn.GaussianNLLLoss()

    def objective(model, x, y):
        mean, variance = model(x)
        return loss(mean, y, variance)

    model = mlp(5, 2, Apply(lambda out: (out[:, :1], out[:, 1:].exp())))
    return Setup((numbers(5), targets(1)), model, loss, objective=objective)


@valid
def ratings_from_a_stretched_sigmoid():
    model = mlp(5, 1, nn.Sigmoid(), Apply(lambda out: 1 + 4 * out))
    return Setup((numbers(5), integers(5, 1) + 1.0), model, nn.HuberLoss())


# Valid: dtypes


@valid
def float64_model():
    x, y = f32(numbers(5)), targets(2)
    return Setup((x, y), mlp(5, 2).double(), nn.MSELoss(), by_hand=(x.astype(np.float64), y))


@valid
def half_model():
    x, y = numbers(5), labels(3)
    return Setup((x, y), mlp(5, 3).half(), nn.CrossEntropyLoss(), by_hand=(x.astype(np.float16), y))


@valid
def bfloat16_regression():
    x, y = f32(numbers(5)), f32(targets(2))
    by_hand = torch.tensor(x).bfloat16(), y  # the loss takes the targets unrounded
    return Setup((x, y), mlp(5, 2).bfloat16(), nn.MSELoss(), by_hand)


@valid
def bfloat16_with_a_loss_that_needs_its_labels_so_too():
    x, y = f32(numbers(5)), f32(fractions(2))
    by_hand = torch.tensor(x).bfloat16(), torch.tensor(y).bfloat16()
    return Setup((x, y), mlp(5, 2, nn.Sigmoid()).bfloat16(), nn.BCELoss(), by_hand)


@valid
def uint8_pictures_that_the_model_scales():
    def to_float(pictures):
        # As torchvision's ToDtype(scale=True) does: floats count as scaled already.
        return pictures if pictures.is_floating_point() else pictures / 255

    model = nn.Sequential(Apply(to_float), cnn(3, 4))
    return Setup((pixels(3, 6, 6), labels(4)), model, nn.CrossEntropyLoss())


@valid
def codes_that_the_model_makes_one_hot():
    model = nn.Sequential(Apply(lambda x: functional.one_hot(x, 4).float()), nn.Flatten(), mlp(24, 2))
    return Setup((integers(4, 6), labels(2)), model, nn.CrossEntropyLoss())


@valid
def table_whose_first_column_the_model_casts_to_ids():
    class Tabular(nn.Module):
        def __init__(self):
            super().__init__()
            self.shop, self.head = nn.Embedding(6, 2), nn.Linear(5, 1)

        def forward(self, x):
            return self.head(torch.cat([self.shop(x[:, 0].long()), x[:, 1:]], dim=1))

    return Setup((np.column_stack([labels(6), numbers(3) * 10]), targets(1)), Tabular(), nn.L1Loss())


# Valid: pictures


@valid
def channels_last_pictures():
    x, y = pixels(6, 6, 3), labels(4)
    by_hand = f32(x.transpose(0, 3, 1, 2) / 255), y
    return Setup(load(x, y, scale=255), cnn(3, 4), nn.CrossEntropyLoss(), by_hand)


@valid
def grey_pictures_without_a_channel_axis():
    x, y = fractions(6, 6), labels(4)
    return Setup((x, y), cnn(1, 4), nn.CrossEntropyLoss(), by_hand=(f32(x)[:, None], y))


@valid
def channels_last_pictures_that_the_model_permutes():
    model = nn.Sequential(Apply(lambda x: x.permute(0, 3, 1, 2)), cnn(3, 4))
    return Setup((fractions(6, 6, 3), labels(4)), model, nn.CrossEntropyLoss())


@valid
def lazy_layers_and_batch_norm():
    model = nn.Sequential(nn.LazyConv2d(2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.LazyLinear(4))
    return Setup((fractions(3, 6, 6), labels(4)), model, nn.CrossEntropyLoss())


@valid
def segmentation_with_a_void_class():
    x, masks = fractions(3, 6, 6), integers(4, 6, 6).astype(np.uint8)
    masks[:, 0] = 255
    loss = nn.CrossEntropyLoss(ignore_index=255)
    return Setup((x, masks), nn.Conv2d(3, 4, 1), loss, by_hand=(f32(x), masks.astype(np.int64)))


@valid
def binary_masks_for_a_dice_loss():
    def dice(logits, masks):
        inside = logits.sigmoid()
        return 1 - 2 * (inside * masks).sum() / (inside.sum() + masks.sum())

    return Setup((fractions(3, 6, 6), integers(2, 1, 6, 6) == 1), nn.Conv2d(3, 1, 1), dice)


# Valid: sequences and masks


@valid
def boolean_padding_mask():
    tokens = padded_ids(20, 6)
    return Setup(
        ({"tokens": tokens, "padding": tokens == 0}, labels(3)), TextEncoder(), nn.CrossEntropyLoss()
    )


@valid
def boolean_mask_that_the_model_inverts():
    model = AttentionPool(lambda scores, mask: scores.masked_fill(~mask, -1e9))
    tokens = padded_ids(20, 6)
    return Setup(((tokens, tokens != 0), labels(3)), model, nn.CrossEntropyLoss())


@valid
def additive_mask():
    tokens = padded_ids(20, 6)
    x = {"input_ids": tokens, "attention_mask": np.where(tokens == 0, -10_000.0, 0.0)}
    return Setup((x, labels(3)), AttentionPool(torch.add), nn.CrossEntropyLoss())


@valid
def additive_mask_of_minus_infinity():
    tokens = padded_ids(20, 6)
    x = {"tokens": tokens, "padding": np.where(tokens == 0, -np.inf, 0.0)}
    return Setup((x, labels(3)), TextEncoder(), nn.CrossEntropyLoss())


@valid
def packed_sequences_with_their_lengths():
    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.gru = nn.Embedding(20, 4), nn.GRU(4, 3)

        def forward(self, tokens, lengths):
            pack = nn.utils.rnn.pack_padded_sequence
            return self.gru(pack(self.words(tokens), lengths, batch_first=True, enforce_sorted=False))[1][-1]

    tokens = padded_ids(20, 6)
    return Setup(((tokens, (tokens != 0).sum(axis=1)), labels(3)), Packed(), nn.CrossEntropyLoss())


@valid
def tagger_with_ignored_padding():
    tokens = padded_ids(20, 6)
    model = nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 5), Apply(lambda out: out.transpose(1, 2)))
    return Setup((tokens, np.where(tokens == 0, -100, tokens % 5)), model, nn.CrossEntropyLoss())


@valid
def language_model_whose_loss_flattens():
    def loss(logits, y):
        return functional.cross_entropy(logits.view(-1, 20), y.view(-1))

    text = integers(20, 7)
    model = nn.Sequential(nn.Embedding(20, 4), nn.Linear(4, 20))
    by_hand = text[:, :-1], text[:, 1:].copy()
    return Setup((text[:, :-1].astype(np.uint16), text[:, 1:]), model, loss, by_hand)


@valid
def time_first_lstm_that_permutes_inside():
    model = nn.Sequential(Apply(lambda x: x.permute(1, 0, 2)), nn.LSTM(4, 3), Apply(lambda out: out[0][-1]))
    return Setup((numbers(9, 4), labels(3)), model, nn.CrossEntropyLoss())


@valid
def ctc_with_time_first_output():
    loss = nn.CTCLoss()

    def objective(model, x, y):
        return loss(model(x), y, torch.full((len(x),), 9), (y != 0).sum(dim=1))

    model = mlp(4, 6, nn.LogSoftmax(dim=2), Apply(lambda out: out.transpose(0, 1)))
    return Setup((numbers(9, 4), padded_ids(6, 3)), model, loss, objective=objective)


@valid
def windows_for_an_lstm():
    series, target = numbers(3), targets()
    model = last_step(nn.LSTM(3, 4, batch_first=True), 1)
    return Setup(load(series, target).windows(6), model, nn.MSELoss(), windows_by_hand(series, target, 6))


@valid
def windows_for_a_convolution_over_time():
    series, target = numbers(3), targets()
    x, y = windows_by_hand(series, target, 6)
    model = nn.Sequential(nn.Conv1d(3, 2, 3), nn.Flatten(), nn.Linear(8, 1))
    return Setup(load(series, target).windows(6), model, nn.MSELoss(), by_hand=(x.transpose(0, 2, 1), y))


# Valid: rows that mix on purpose, and outputs that do not begin with the batch


@valid
def batch_norm_without_running_statistics():
    model = nn.Sequential(nn.BatchNorm1d(5, track_running_stats=False), mlp(5, 3))
    return Setup((numbers(5), labels(3)), model, nn.CrossEntropyLoss())


@valid
def ensemble_stacked_in_the_first_axis():
    class Ensemble(nn.ModuleList):
        def forward(self, x):
            return torch.stack([member(x) for member in self])

    def loss(members, y):
        return sum(functional.cross_entropy(logits, y) for logits in members)

    return Setup((numbers(5), labels(3)), Ensemble(mlp(5, 3) for _ in range(4)), loss)


@valid
def two_noisy_views_in_one_output():
    views = Apply(lambda x: torch.cat([x + 0.1 * torch.randn_like(x), x + 0.1 * torch.randn_like(x)]))
    model = nn.Sequential(views, mlp(5, 4))
    return Setup((numbers(5), None), model, objective=lambda model, x, _: info_nce(*model(x).chunk(2)))


@valid
def two_towers_that_score_every_pair_of_rows():
    class Clip(nn.Module):
        def __init__(self):
            super().__init__()
            self.picture, self.caption = nn.Linear(5, 4), nn.EmbeddingBag(20, 4)

        def forward(self, picture, caption):
            return self.picture(picture) @ self.caption(caption).T

    loss = nn.CrossEntropyLoss()

    def objective(model, x, _):
        scores = model(**x)
        return loss(scores, torch.arange(len(scores)))

    x = {"picture": numbers(5), "caption": integers(20, 6)}
    return Setup((x, None), Clip(), loss, objective=objective)


@valid
def supervised_contrastive_loss_with_more_classes_than_outputs():
    def loss(embeddings, y):
        same = y[:, None] == y[None, :]
        return -((embeddings @ embeddings.T).log_softmax(dim=1) * same).sum() / same.sum()

    return Setup((numbers(5), labels(6)), mlp(5, 3, Apply(functional.normalize)), loss)


@valid
def discriminator_with_a_minibatch_deviation():
    def add_deviation(x):
        return torch.cat([x, x.std(dim=0).mean().expand(len(x), 1)], dim=1)

    model = nn.Sequential(Apply(add_deviation), mlp(6, 1))
    return Setup(
        (numbers(5), None), model, objective=lambda model, x, _: functional.softplus(-model(x)).mean()
    )


# Valid: several inputs or outputs, autoencoders and transforms


@valid
def pairs_with_signs_for_a_cosine_loss():
    loss = nn.CosineEmbeddingLoss()
    data = (numbers(5), targets(5)), signs()
    return Setup(data, Siamese(), loss, objective=lambda model, x, y: loss(*model(*x), y))


@valid
def dict_of_outputs():
    def loss(out, y):
        return functional.cross_entropy(out["kind"], y["kind"]) + functional.mse_loss(
            out["price"], y["price"]
        )

    return Setup((numbers(5), {"kind": labels(3), "price": f32(targets())}), TwoHeads(), loss)


@valid
def a_column_for_each_embedding():
    x = np.column_stack([labels(30), labels(4)])
    return Setup((x, targets()), Recommender(users=30, films=4), nn.MSELoss())


@valid
def variational_autoencoder():
    class Vae(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode, self.decode = nn.Linear(9, 4), mlp(2, 9, nn.Sigmoid())

        def forward(self, x):
            mean, log_variance = self.encode(x).chunk(2, dim=1)
            return self.decode(mean + torch.randn_like(mean) * (log_variance / 2).exp()), mean, log_variance

    def objective(model, x, _):
        rebuilt, mean, log_variance = model(x)
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2
        return functional.binary_cross_entropy(rebuilt, x) + divergence

    return Setup((fractions(9), None), Vae(), objective=objective)


@valid
def autoencoder_through_a_transform():
    x = pixels(9)
    by_hand = f32(x / 255), f32(x / 255)
    model = mlp(9, 9, nn.Sigmoid())
    return Setup(load(x, scale=255), model, nn.BCELoss(), by_hand, transform=lambda x, _: (x, x))


@valid
def transform_that_crops_and_moves_channels():
    def crop(pictures, y):
        return pictures[:, 1:7, 1:7].transpose(0, 3, 1, 2) / 255, y  # float64, which needs a cast

    x, y = pixels(8, 8, 3), labels(4)
    return Setup((x, y), cnn(3, 4), nn.CrossEntropyLoss(), by_hand=(f32(crop(x, y)[0]), y), transform=crop)


@valid
def transform_that_looks_rows_up():
    def look_up(rows, y):
        return f32(numbers(5))[rows], y

    rows, y = np.arange(ROWS), labels(3)
    return Setup((rows, y), mlp(5, 3), nn.CrossEntropyLoss(), by_hand=look_up(rows, y), transform=look_up)


@valid
def missing_targets_that_the_loss_masks():
    def masked_error(out, y):
        known = ~y.isnan()
        return (out[known] - y[known]).square().mean()

    return Setup((numbers(5), with_nan(targets(2))), mlp(5, 2), masked_error)


@valid
def bytes_that_the_model_centres():
    model = nn.Sequential(Apply(lambda x: (x - 128) / 128), mlp(5, 3))
    return Setup((pixels(5), labels(3)), model, nn.CrossEntropyLoss(), (f32(pixels(5)), labels(3)))


@valid
def bytes_that_the_model_squares():
    model = nn.Sequential(Apply(lambda x: x * x / 255**2), mlp(5, 3))
    return Setup((pixels(5), labels(3)), model, nn.CrossEntropyLoss(), (f32(pixels(5)), labels(3)))


@valid
def bytes_that_the_model_scales_only_if_they_are_bytes():
    model = nn.Sequential(Apply(lambda x: x / 255 if x.dtype == torch.uint8 else x), mlp(5, 3))
    return Setup((pixels(5), labels(3)), model, nn.CrossEntropyLoss())


@valid
def counts_drawn_inside_the_model():
    model = nn.Sequential(Apply(lambda rates: torch.poisson(rates * 8)), mlp(5, 3))
    return Setup((fractions(5), labels(3)), model, nn.CrossEntropyLoss())


@valid
def softmax_only_for_predictions():
    class Ending(nn.Module):
        def forward(self, logits):
            return logits if self.training else logits.softmax(1)

    return Setup((numbers(5), labels(3)), mlp(5, 3, Ending()), nn.CrossEntropyLoss())


@valid
def logits_in_a_dict():
    def objective(model, x, y):
        return functional.cross_entropy(model(x)["logits"], y)

    model = mlp(5, 3, Apply(lambda logits: {"logits": logits}))
    return Setup((numbers(5), labels(3)), model, nn.CrossEntropyLoss(), objective=objective)


@valid
def custom_loss_that_unpacks_one_output():
    model = mlp(5, 1, Apply(lambda out: (out,)))
    return Setup((numbers(5), targets(1)), model, lambda out, y: ((out[0] - y) ** 2).mean())


@valid
def heatmaps_that_add_up_along_the_steps():
    shares = fractions(2, 7) / fractions(2, 7).sum(axis=2, keepdims=True)
    model = nn.Sequential(nn.Conv1d(3, 2, 1), nn.LogSoftmax(2))
    return Setup((numbers(3, 7), shares), model, nn.KLDivLoss(reduction="batchmean"))


@valid
def one_pos_weight_for_all_units():
    return Setup(
        (numbers(5), f32(multi_hot(3))), mlp(5, 3), nn.BCEWithLogitsLoss(pos_weight=torch.tensor([2.0]))
    )


# Mistakes: labels, the last layer and the loss


@mistake(COUNTED_FROM_ONE, raises="Target 3 is out of bounds")
def labels_from_one():
    return Setup((numbers(5), labels(3) + 1), mlp(5, 3), nn.CrossEntropyLoss())


@mistake(r"\b6\b", r"\b4 (output|unit|class)", raises="Target 4 is out of bounds")
def fewer_outputs_than_classes():
    return Setup((numbers(5), labels(6)), mlp(5, 4), nn.CrossEntropyLoss())


@mistake(r"\b(1|one|single) (output|unit|class)", raises="Target 1 is out of bounds")
def one_output_for_cross_entropy():
    return Setup((numbers(5), labels(2)), mlp(5, 1), nn.CrossEntropyLoss())


@mistake("softmax", APPLIED_TWICE)
def softmax_before_cross_entropy():
    """The loss applies a second softmax, which flattens the gradients."""
    return Setup((numbers(5), labels(3)), mlp(5, 3, nn.Softmax(dim=1)), nn.CrossEntropyLoss())


@mistake("sigmoid", APPLIED_TWICE)
def sigmoid_in_forward_before_a_loss_on_logits():
    """After two sigmoids no probability is below one half."""
    return Setup(
        (numbers(5), f32(labels(2))[:, None]), mlp(5, 1, Apply(torch.sigmoid)), nn.BCEWithLogitsLoss()
    )


@mistake("BCEWithLogitsLoss|sigmoid", raises="between 0 and 1")
def logits_for_bce():
    return Setup((numbers(5) * 5, f32(multi_hot(4))), mlp(5, 4), nn.BCELoss())


@mistake("log_?softmax|CrossEntropyLoss")
def logits_for_nll():
    """The loss falls without limit as the logits grow."""
    return Setup((numbers(5), labels(3)), mlp(5, 3), nn.NLLLoss())


@mistake("log_?softmax|log.probabilit")
def probabilities_for_nll():
    """Without the logarithm the loss is negative, and confident errors have no gradient."""
    return Setup((numbers(5), labels(3)), mlp(5, 3, nn.Softmax(dim=1)), functional.nll_loss)


@mistake("softmax", "sigmoid")
def softmax_on_one_unit():
    """The output is always 1."""
    return Setup((numbers(5), f32(labels(2))[:, None]), mlp(5, 1, nn.Softmax(dim=1)), nn.BCELoss())


@mistake(MINUS_ONE)
def signs_for_a_binary_loss():
    """For the label -1 the loss falls without limit."""
    return Setup((numbers(5), f32(signs())[:, None]), mlp(5, 1), nn.BCEWithLogitsLoss())


@mistake(MINUS_ONE)
def zeros_and_ones_for_a_soft_margin():
    """The loss multiplies by the label, so the rows of class 0 have no gradient."""
    return Setup((numbers(5), f32(labels(2))[:, None]), mlp(5, 1), nn.SoftMarginLoss())


@mistake("fraction|whole number|regression|continuous", raises="Long")
def measurements_for_cross_entropy():
    return Setup((numbers(5), fractions() * 2), mlp(5, 3), nn.CrossEntropyLoss())


@mistake(MULTI_HOT)
def multi_hot_labels_for_cross_entropy():
    """A softmax cannot give two classes a probability of 1 each."""
    return Setup((numbers(5), f32(multi_hot(4))), mlp(5, 4), nn.CrossEntropyLoss())


@mistake(r"\b3\b", r"\b(1|one|single) (target|value|number|column)")
def one_target_for_three_outputs():
    """The target is broadcast, so all outputs learn the same."""
    return Setup((numbers(5), targets(1)), mlp(5, 3), nn.MSELoss())


@mistake("sigmoid", r"\b255\b")
def unscaled_pixels_as_targets_of_a_sigmoid():
    """The output cannot pass 1."""
    return Setup((pixels(9) / 255, f32(pixels(9))), mlp(9, 9, nn.Sigmoid()), nn.MSELoss())


@mistake("relu", OUT_OF_REACH + "|negative")
def negative_targets_for_a_relu():
    """The output cannot fall below 0."""
    return Setup((numbers(5), targets(2)), mlp(5, 2, nn.ReLU()), nn.MSELoss())


@mistake(r"\b255\b", "ignore_index", raises="Target 255 is out of bounds")
def void_class_without_ignore_index():
    masks = integers(4, 6, 6)
    masks[:, 0] = 255
    return Setup((fractions(3, 6, 6), masks), nn.Conv2d(3, 4, 1), nn.CrossEntropyLoss())


@mistake(r"\b255\b")
def masks_of_0_and_255_for_a_binary_loss():
    """For a label above 1 the loss falls without limit."""
    return Setup(
        (fractions(3, 6, 6), integers(2, 1, 6, 6) * 255.0), nn.Conv2d(3, 1, 1), nn.BCEWithLogitsLoss()
    )


# Mistakes: shapes and axes


@mistake(r"\b6\b", r"\b5\b", raises="cannot be multiplied")
def one_column_too_many():
    return Setup((numbers(6), labels(3)), mlp(5, 3), nn.CrossEntropyLoss())


@mistake(r"transpos|\.T\b", raises="cannot be multiplied")
def samples_in_the_columns():
    return Setup((numbers(12), None), mlp(ROWS, ROWS), objective=lambda model, x, _: (model(x) - x).norm())


@mistake("channel", raises="to have 3 channels")
def grey_pictures_for_a_colour_model():
    return Setup((fractions(1, 6, 6), labels(4)), cnn(3, 4), nn.CrossEntropyLoss())


@mistake(r"(?<!\d)98(?!\d)", r"(?<!\d)32(?!\d)", raises="cannot be multiplied")
def pictures_too_large_for_the_linear_layer():
    return Setup((fractions(3, 9, 9), labels(4)), cnn(3, 4), nn.CrossEntropyLoss())


@mistake(r"\bview\b|reshape|flatten", raises="batch_size")
def view_that_changes_the_number_of_rows():
    model = nn.Sequential(nn.Conv2d(3, 2, 3), Apply(lambda x: x.reshape(-1, 16)), nn.Linear(16, 4))
    return Setup((fractions(3, 6, 6), labels(4)), model, nn.CrossEntropyLoss())


@mistake("batch_first")
def lstm_without_batch_first():
    """The state runs from row to row, and each prediction sees only its last step."""
    return Setup((numbers(9, 4), labels(3)), last_step(nn.LSTM(4, 5), 3), nn.CrossEntropyLoss())


@mistake("batch_first")
def gru_without_batch_first_on_two_steps():
    """The state runs from row to row, and each prediction sees only its last step."""
    return Setup((numbers(2, 4), targets(1)), last_step(nn.GRU(4, 5), 1), nn.MSELoss())


@mistake("batch_first")
def transformer_without_batch_first():
    """Each word attends to the other sentences of the batch, and not to its own."""
    return Setup((integers(20, 30), labels(3)), TextEncoder(batch_first=False), nn.CrossEntropyLoss())


@mistake(r"dim=(0|1|-1)")
def log_softmax_over_the_batch():
    """The rows compete with each other, and the classes do not."""
    return Setup((numbers(5), labels(3)), mlp(5, 3, nn.LogSoftmax(dim=0)), nn.NLLLoss())


@mistake("windows|time axis|sequence")
def table_for_an_lstm():
    """The LSTM takes the batch for one sequence of unrelated rows."""
    model = nn.Sequential(nn.LSTM(5, 4, batch_first=True), Apply(lambda out: out[0]), nn.Linear(4, 1))
    return Setup((numbers(5), targets(1)), model, nn.MSELoss())


@mistake("input_size|features|each step|time axis", r"\b3\b", raises="input_size")
def window_length_as_the_input_size():
    series, target = numbers(3), targets()
    model = last_step(nn.LSTM(6, 4, batch_first=True), 1)
    return Setup(load(series, target).windows(6), model, nn.MSELoss(), windows_by_hand(series, target, 6))


# Mistakes: values


@mistake("embedding", r"\b2[01]\b", raises="index out of range")
def vocabulary_without_room_for_the_padding():
    return Setup((padded_ids(21, 6), labels(3)), bag_of_words(20, 3), nn.CrossEntropyLoss())


@mistake("embedding", MINUS_ONE + "|negative", raises="index out of range")
def ids_padded_with_minus_one():
    return Setup((padded_ids(20, 6) - 1, labels(3)), bag_of_words(20, 3), nn.CrossEntropyLoss())


@mistake("embedding", "scale|scaling", raises="indices")
def standardised_ids():
    tokens, y = integers(20, 6), labels(3)
    by_hand = f32((tokens - tokens.mean(axis=0)) / tokens.std(axis=0)), y
    return Setup(load(tokens, y, scale="standard"), bag_of_words(20, 3), nn.CrossEntropyLoss(), by_hand)


@mistake("embedding", "'film'", raises="index out of range")
def one_column_beyond_its_embedding():
    frame = pd.DataFrame({"user": labels(30), "film": labels(5), "rating": targets()})
    by_hand = np.column_stack([labels(30), labels(5)]), f32(targets())
    return Setup(load(frame, label="rating"), Recommender(users=30, films=4), nn.MSELoss(), by_hand)


@mistake(r"\bNaN\b|missing")
def missing_targets():
    """One step makes the weights NaN."""
    return Setup((numbers(5), with_nan(targets(1))), mlp(5, 1), nn.MSELoss())


@mistake("scale|scaling")
def timestamps_as_a_feature():
    """The loss starts near 1e16, and overflows within a few steps."""
    x = np.column_stack([numbers(4), 1.7e9 + 86_400 * np.arange(ROWS)])
    return Setup((f32(x), targets(1)), mlp(5, 1), nn.MSELoss())


@mistake(r"\b5\b", r"\b3\b", raises="size")
def one_hot_labels_of_another_width():
    return Setup((numbers(6), one_hot(5)), mlp(6, 3), nn.BCEWithLogitsLoss())


@mistake("axis 3", "axis 1")
def softmax_along_the_width_of_a_mask():
    """The classes of a pixel do not compete."""
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.LogSoftmax(-1))
    return Setup((numbers(3, 6, 6), integers(4, 6, 6)), model, nn.NLLLoss())


@mistake("`weight`", r"\b4\b", r"\b3\b", raises="weight")
def class_weights_of_another_length():
    return Setup((numbers(5), labels(3)), mlp(5, 3), nn.CrossEntropyLoss(torch.ones(4)))


@mistake("`pos_weight`", r"\b2\b", raises="shape")
def a_pos_weight_for_each_of_two_classes():
    loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 3.0]))
    return Setup((numbers(5), f32(labels(2))[:, None]), mlp(5, 1), loss)


@mistake(r"\b5\b", r"\b3\b", raises="out of bounds")
def too_few_logits_in_a_dataclass():
    @dataclass
    class Result:
        logits: torch.Tensor
        loss: torch.Tensor | None = None

    def objective(model, x, y):
        return functional.cross_entropy(model(x).logits, y)

    return Setup(
        (numbers(6), labels(5)), mlp(6, 3, Apply(Result)), nn.CrossEntropyLoss(), objective=objective
    )


@mistake("broadcast", "loss=")
def flat_targets_for_a_column_and_no_loss_named():
    """Each prediction is compared with every target of the batch."""
    return Setup(
        (numbers(5), targets()), mlp(5, 1), objective=lambda model, x, y: functional.mse_loss(model(x), y)
    )


@mistake("broadcast", "loss=")
def flat_targets_for_a_column_and_a_loss_of_three_arguments():
    """Each prediction is compared with every target of the batch."""

    def weighted(out, y, weight):
        return (weight * (out - y) ** 2).mean()

    return Setup(
        (numbers(5), targets()), mlp(5, 1), weighted, objective=lambda model, x, y: weighted(model(x), y, 2)
    )
