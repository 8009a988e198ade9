"""Arrays are not copied, so the user can change them after `load`. They are then measured again."""

from dataclasses import replace

from nextbatch.core.errors import DataError, shown
from nextbatch.features.encoder import Encoder
from nextbatch.features.sequence_encoder import rows_for
from nextbatch.features.value_checks import check_dtype


def measured_again(earlier: Encoder) -> Encoder:
    """The new values must suit what `load` settled from the old ones."""
    if earlier.grouped_by_column:
        raise _changed(
            "their rows may no longer be in the groups that group= found, or in the order of time="
        )
    source = earlier.samples.source
    training = None if earlier.training is None else earlier.training.over(source)
    encoder = replace(
        earlier, samples=earlier.samples.over(source), training=training, revision=source.revision
    )
    rows = encoder.samples.feature_rows
    if encoder.training is not None:
        for array in encoder.arrays:
            for treatment, columns in array.recipe.treatments.groups(array.recipe.columns):
                slots = rows.schema.slots(array.positions[columns])
                if treatment.missing == "drop" and rows.ranges(slots).missing.any():
                    raise _changed('a row that missing="drop" kept now has a missing cell')
            for unseen in array.unseen(rows) if encoder.loaded.min_count is None else ():
                name, value = shown(unseen.column.name), unseen.spelt()[0]
                raise _changed(f"column {name} now holds {value}, which has no code")
    for array in encoder.arrays:
        check_dtype(rows_for(array.recipe, rows), array.recipe)
    return encoder


def _changed(how: str) -> DataError:
    cause = f"the arrays have changed since they were loaded: {how}"
    return DataError.of(cause, fix="call nextbatch.load() again, after the last change")
