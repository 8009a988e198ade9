"""Files that each hold one sample, such as pictures: where they lie, and the labels that they have."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import Column, Entry
from nextbatch.core.trees import leaves, map_tree
from nextbatch.sources.array_values import as_array
from nextbatch.sources.library_types import has_index, is_from
from nextbatch.storage.listing import Listing

# Such as train, seg_test, Training and validation_set.
_PART_OF_A_SPLIT = re.compile(
    r"(.*[ _-])?(train(ing)?|test(ing)?|val(id(ation)?)?|eval|dev)([ _-]?(set|data|images)|\d*)",
    re.IGNORECASE,
)
_HELD_OUT = re.compile(r"test(ing)?\d*|val(idation)?", re.IGNORECASE)  # train and valid may well be classes
# Folders that say what kind of file they hold, and not what it shows.
_KIND_OF_FILE = re.compile(
    r"(jpeg)?images?|imgs?|pictures|photos|jpe?g|png|data|files|unknown|unlabell?ed|masks?|labels|annotations",
    re.IGNORECASE,
)
_MOST_LOOKED_FOR = 1000  # of listed files, among the keys of y
_WITH_MASKS = "let a function return both: load(paths, read=lambda path: (picture, mask))"
_AS_A_DICT = 'y=dict(zip(table["file"], table["label"]))'


@dataclass(frozen=True)
class SampleFiles:
    """`paths` start at the folder that was given, and have / between their names."""

    name: str
    paths: Sequence[str]
    folders_may_be_classes: bool  # not where each file was named by itself
    # The text that `load` takes for a folder among `paths`.
    folder_template: str = "{}"

    @classmethod
    def of(cls, listings: Sequence[Listing]) -> "SampleFiles":
        first = listings[0]
        name = first.name if len(listings) == 1 else f"{first.name} and {len(listings) - 1:,} more"
        names = [file.name for listing in listings for file in listing.files]
        if all(len(listing.files) == 1 and not listing.is_folder for listing in listings):
            return cls.listed(name, names)
        paths = [path for listing in listings for path in _paths_below(listing)]
        if len(listings) > 1 and not any("/" in path for path in paths):
            paths = below_shared_folder(names)  # as in load(["cats", "dogs"])
        above = names[0][: len(names[0]) - len(paths[0])]
        return cls(name, paths, True, above.replace("{", "{{").replace("}", "}}") + "{}")

    @classmethod
    def listed(cls, name: str, paths: Iterable[str | os.PathLike[str]]) -> "SampleFiles":
        return cls(name, [_with_slashes(os.fspath(path)) for path in paths], folders_may_be_classes=False)

    def go_by_name(self, y: Any) -> bool:
        """Listed files have the order that the user gave them, unless y names some."""
        if self.folders_may_be_classes:
            return True
        some = replace(self, paths=self.paths[:: 1 + len(self.paths) // _MOST_LOOKED_FOR])
        for part in leaves(y) if _has_outputs_with_index(y) else [y]:
            keys = part.index.tolist() if has_index(part) else part if isinstance(part, Mapping) else ()
            names = {_with_slashes(os.fspath(key)) for key in keys if _is_a_name(key)}
            if any(_keys_of(some, names)):
                return True
        return False


def _with_slashes(name: str) -> str:
    return name.replace(os.sep, "/")


def _paths_below(listing: Listing) -> list[str]:
    names = [_with_slashes(file.name) for file in listing.files]
    folder = _with_slashes(listing.name).rstrip("/") + "/"
    if listing.is_folder and all(name.startswith(folder) for name in names):
        return [name.removeprefix(folder) for name in names]
    return below_shared_folder(names)  # of a pattern


def below_shared_folder(names: Sequence[str]) -> list[str]:
    names = [_with_slashes(name) for name in names]
    start = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071 (URLs are no paths)
    return [name[start:] for name in names]


class Labels(NamedTuple):
    y: Any
    classes: Sequence[str] = ()  # if y is positions among these

    def with_classes(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries of a schema whose last was made from `y`."""
        *others, last = entries
        if not self.classes:
            return list(entries)
        assert isinstance(last, Column)
        return [*others, replace(last, kind="text", texts=self.classes)]


def labels_of(files: SampleFiles, y: Any, options: ReadOptions) -> Labels:
    """From y, which may go by the files' names; or else from the folders."""
    if y is not None:
        return Labels(in_order_of(files, y))
    folders = _class_folders(files, options.classes is not None) if files.folders_may_be_classes else None
    if folders is None:
        return Labels(None)
    classes = sorted(set(folders))
    if all(name.isdecimal() for name in classes):
        if options.kinds.get("y") == "number":  # the recipe's labels were these numbers themselves
            return Labels(np.array(list(map(int, folders))))
        classes.sort(key=int)  # so that the folder 10 is class 10, and not class 2
    codes = {name: code for code, name in enumerate(classes)}
    return Labels(np.array([codes[name] for name in folders], np.float64), classes)


def _class_folders(files: SampleFiles, are_vouched_for: bool) -> list[str] | None:
    """The class of each file, or None if they all lie together."""
    paths, above = [path.split("/") for path in files.paths], ""
    # An archive often holds one folder, which holds the classes.
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        only = paths[0][0]
        may_be_a_class = not _PART_OF_A_SPLIT.fullmatch(only) and not _KIND_OF_FILE.fullmatch(only)
        if may_be_a_class and all(len(path) == 2 for path in paths):
            return [only] * len(paths)
        paths, above = [path[1:] for path in paths], f"{above}{only}/"
    if all(len(path) == 1 for path in paths):
        return None
    inner_folders = defaultdict(set)
    for path in paths:
        if len(path) > 1:
            inner_folders[path[0]].update(path[1:-1][:1])
    _refuse_parts_of_a_split(files, above, inner_folders)
    if len(inner_folders) > 1 and all(map(_KIND_OF_FILE.fullmatch, inner_folders)):
        first = files.folder_template.format(above + next(iter(inner_folders)))
        raise DataError.of(
            f"its folders {listed(list(inner_folders))} hold kinds of files, not classes",
            where=files.name,
            fix=f"name one: load({first!r}); to pair pictures with their masks, {_WITH_MASKS}",
        )
    if loose := [path[0] for path in paths if len(path) == 1]:
        raise DataError.of(
            f"the folders {listed(list(inner_folders), 4)} name the classes, but {listed(loose, 4)} "
            "is in none of them",
            where=files.name,
            fix="move it into the folder of its class, or away; or give every file its label in y",
        )
    _refuse_two_levels(files, above, inner_folders)
    if not are_vouched_for:
        _refuse_a_folder_that_is_no_class(files, above, inner_folders)
    return [path[0] for path in paths]


def _refuse_parts_of_a_split(files: SampleFiles, above: str, inner_folders: Mapping[str, set[str]]) -> None:
    """One folder alone may be a class of that name, as train is beside bus and car."""
    parts = [name for name in inner_folders if _PART_OF_A_SPLIT.fullmatch(name)]
    are_all_parts = len(parts) == len(inner_folders)
    trains = [name for name in parts if "train" in name.lower()]
    if not (are_all_parts or (trains and len(parts) > 1) or any(inner_folders[name] for name in parts)):
        return
    first = (trains or parts)[0]
    fix = f"load each by itself: train = load({files.folder_template.format(above + first)!r}, ...)"
    if others := [name for name in parts if name != first]:
        fix += f", and then load({files.folder_template.format(above + others[0])!r}, like=train)"
    cause = f"its folders {listed(parts)} are parts of a split, not classes"
    raise DataError.of(cause, where=files.name, fix=fix)


def _refuse_two_levels(files: SampleFiles, above: str, inner_folders: Mapping[str, set[str]]) -> None:
    """With site1/cat, site1/dog, site2/cat and site2/dog, either level may be meant."""
    first, *others = inner_folders
    for other in others:
        shared = sorted(inner_folders[first] & inner_folders[other])
        if len(shared) > 1:
            outer = [files.folder_template.format(above + name) for name in inner_folders]
            raise DataError.of(
                f"both {shown(first)} and {shown(other)} have the folders {listed(shared, 4)}, "
                "so it is not clear which level names the classes",
                where=files.name,
                fix=f"for the inner, list the outer: load([{listed(outer)}]); "
                "or pass a list of the files, and their labels as y",
            )


def _refuse_a_folder_that_is_no_class(
    files: SampleFiles, above: str, inner_folders: Mapping[str, set[str]]
) -> None:
    """Beside cat and dog there may be test, or a second copy in all/cat and all/dog."""
    for name, inner in inner_folders.items():
        if _HELD_OUT.fullmatch(name) or len(inner & inner_folders.keys()) > 1:
            others = [files.folder_template.format(above + other) for other in inner_folders if other != name]
            raise DataError.of(
                f"the folder {shown(name)} lies among those of the classes, but does not seem to be one",
                where=files.name,
                fix=Fix(
                    f"list the others: load({others!r}); or, if it is a class, ",
                    {"classes": "sorted"},
                ),
            )


def in_order_of(files: SampleFiles, y: Any, name: str = "y") -> Any:
    """A dict or a Series from the files' names to labels becomes a list. Any other y stays as it is."""
    if _has_outputs_with_index(y):
        return map_tree(lambda output: as_array(in_order_of(files, output), name), y)
    if name == "y" and (isinstance(y, str | os.PathLike) or _names_the_files(files, y)):
        raise DataError.of(
            "y names files, but it has to hold a label for each of them",
            fix=f"read the table with pandas, and pass {_AS_A_DICT}; if each label is a mask, {_WITH_MASKS}",
        )
    by_name = _by_name(y, files)
    keys = _keys_of(files, by_name)
    if not any(keys):
        _refuse_pairing_by_position(files, y, by_name, name)
        return y
    if lacking := [path for path, key in zip(files.paths, keys, strict=True) if key is None]:
        what = "label" if name == "y" else "value"
        fix = f"give it a {what}, or pass a list of the files that have one"
        raise DataError.of(f"{name} has no {what} for {listed(lacking, 4)}", where=files.name, fix=fix)
    files_of_key = defaultdict(set)
    for path, key in zip(files.paths, keys, strict=True):
        files_of_key[key].add(path)
        if len(files_of_key[key]) > 1:
            cause = f"{shown(key)} in {name} stands for both of {listed(sorted(files_of_key[key]))}"
            raise DataError.of(cause, where=files.name, fix="name each file with its folder and its suffix")
    return [by_name[key] for key in keys if key is not None]


def _has_outputs_with_index(y: Any) -> bool:
    return isinstance(y, dict | tuple) and any(map(has_index, leaves(y)))


def _by_name(y: Any, files: SampleFiles) -> dict[str, Any]:
    """The labels by their keys, or by a pandas index that is more than the numbers of the rows."""
    pairs: Iterable[tuple[Any, Any]] = y.items() if isinstance(y, Mapping) else ()
    if has_index(y):
        holds_ids = y.index.name is not None and files.folders_may_be_classes
        rows = y.to_numpy()
        labels = rows[:, 0] if rows.shape[1:] == (1,) else rows
        pairs = [
            (key, label) for key, label in zip(y.index, labels, strict=True) if holds_ids or _is_a_name(key)
        ]
    by_name: dict[str, Any] = {}
    for key, label in pairs:
        file = _with_slashes(os.fspath(key)) if _is_a_name(key) else str(key)
        earlier = by_name.setdefault(file, label)
        if earlier is not label and str(earlier) != str(label):
            cause = f"the index has {shown(file)} twice, with {shown(str(earlier))} and {shown(str(label))}"
            raise DataError.of(cause, where=files.name, fix="keep one row for each file")
    return by_name


def _refuse_pairing_by_position(files: SampleFiles, y: Any, by_name: Mapping[str, Any], name: str) -> None:
    """A table's rows are seldom in the order of a folder's files. A dict of arrays is for several outputs."""
    if isinstance(y, Mapping) and not any(np.ndim(label) for label in y.values()):
        cause = f"the keys {listed(list(by_name), 3)} of y name none of the files {listed(files.paths, 3)}"
        raise DataError.of(cause, where=files.name, fix="spell each key as its file is named")
    if files.folders_may_be_classes and (is_from(y, "pandas") or is_from(y, "polars")):
        by_file = _AS_A_DICT if name == "y" else 'a pandas column of table.set_index("file")'
        raise DataError.of(
            f"{name} comes from a table, and nothing says which of its rows is for which file",
            where=files.name,
            fix=f"pass {by_file}; or {name}.to_numpy(), if the rows are in the order of the files' names",
        )


def _is_a_name(key: Any) -> bool:
    return isinstance(key, str | os.PathLike)


def _keys_of(files: SampleFiles, by_name: Collection[str]) -> list[str | None]:
    """For each file, the key that names it: by its path or its name, with or without the suffix."""
    if not by_name:
        return [None] * len(files.paths)
    keys = []
    for path in files.paths:
        names = [_with_slashes(files.folder_template.format(path)), path, posixpath.basename(path)]
        names += [posixpath.splitext(name)[0] for name in names]
        if names[-1].isdecimal():  # pandas reads the id 007 as 7
            names.append(names[-1].lstrip("0") or "0")
        keys.append(next((name for name in names if name in by_name), None))
    return keys


def _names_the_files(files: SampleFiles, y: Any) -> bool:
    """A list of paths, or a table that has the files' names beside their labels."""
    suffix = posixpath.splitext(files.paths[0])[1].lower()
    if hasattr(y, "columns") and len(y):
        cells = np.asarray(y[:1]).ravel().tolist()
    else:
        cells = list(y[:1]) if isinstance(y, list | tuple) else []
    suffixes = (suffix, ".png") if suffix else (".png",)  # masks are nearly always PNG files
    return any(_is_a_name(cell) and os.fspath(cell).lower().endswith(suffixes) for cell in cells)


def refuse_columns(options: ReadOptions, what: str, where: str) -> None:
    if options.chooses_columns and not options.follows_recipe:
        raise DataError.of(
            f"label=, features= and drop= choose among columns, but {what} have none",
            where=where,
            fix=Fix("leave it out; subfolders name the classes, or else pass the labels second, as y"),
        )
