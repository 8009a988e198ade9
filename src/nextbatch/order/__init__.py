"""Which rows go in which batch: arithmetic on counts and labels, with no I/O.

Loader states store only a seed and a position, so a change to any result here is a change of their format.
"""
