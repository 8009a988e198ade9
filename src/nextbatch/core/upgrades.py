"""Where data is read otherwise than it was when a user stored a state of it."""

from typing import NamedTuple

from nextbatch.core.errors import Fix

# For a change that no option undoes.
START_AFRESH = Fix("no option lets this state go on, so finish its run with nextbatch 0.1.0")
# For such a change in codes or buckets, which a trained model depends on.
KEEP_CODES = Fix(
    START_AFRESH, "; a new run keeps the old codes with ", {"like": ...}, " and the recipe saved then"
)


class Change(NamedTuple):
    """One way in which this very data gives other batches than under release 0.1.0.

    Its content, and so its fingerprint, may be the same. Without this, a state of that release would go on
    with other values, and say nothing.
    """

    what: str  # continues "since this state was saved, ..."
    step: Fix  # gives the old batches again
    is_of_x_dtype: bool = False  # it makes no difference to a loader with `dtype=`
