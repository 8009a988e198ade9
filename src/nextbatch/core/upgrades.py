"""Where data is read otherwise than it was when a user stored a state of it."""

from typing import NamedTuple

from nextbatch.core.errors import Fix

# For a change that no option undoes.
START_AFRESH = Fix("keep the old values with ", {"like": ...}, " and the recipe that was saved then")


class Change(NamedTuple):
    """One way in which this very data gives other batches than under release 0.1.0.

    Its content, and so its fingerprint, may be the same. Without this, a state of that release would go on
    with other values, and say nothing.
    """

    what: str  # continues "since this state was saved, ..."
    step: Fix  # gives the old batches again
