"""The texts that stand for a missing cell."""

MISSING = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "#NA", "#N/A N/A", "<NA>", "NaT", "\\N"}
    | {"NaN", "nan", "NAN", "-NaN", "-nan", "null", "Null", "NULL", "None"}
    | {"#NV", "-nan(ind)", "1.#QNAN", "-1.#IND"}  # German Excel, and C on Windows
)
