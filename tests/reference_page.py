"""Makes docs/reference.md from the docstrings. `python tests/reference_page.py` writes it."""

import inspect
import re
from pathlib import Path

import nextbatch

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
FIRST = ["load", "Dataset", "Loader", "Recipe", "check", "Spec", "Report", "NextbatchError"]
OPENING = """\
# Reference

Every public name and option. `help(nextbatch.load)` says the same, and adds an example.
This page is made from the docstrings: after changing one, run `python tests/reference_page.py`.
"""


def public_objects():
    """Each public name, followed by its methods and properties."""
    objects = {}
    for owner in dict.fromkeys(FIRST + nextbatch.__all__):
        kind = objects[owner] = getattr(nextbatch, owner)
        for name in vars(kind) if inspect.isclass(kind) else ():
            member = getattr(kind, name)
            is_public = not name.startswith("_") or name == "__getitem__"
            if is_public and (inspect.isroutine(member) or isinstance(member, property)):
                objects[f"{owner}.{name}"] = member
    return objects


def parameters_of(thing):
    """Those of a call that users make; none for a property, or a class that they only receive."""
    if not (inspect.isroutine(thing) or thing is nextbatch.Spec):
        return None
    return {name: value for name, value in inspect.signature(thing).parameters.items() if name != "self"}


def sections_of(thing):
    """The docstring's opening text, and its sections such as "Args" by title."""
    text, *rest = re.split(r"^(Args|Attributes|Raises|Example):\n", inspect.getdoc(thing), flags=re.MULTILINE)
    return text.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def entries_of(section):
    """The names that a section describes, each with its description on one line."""
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {name: " ".join(meaning.split()) for name, meaning in entries}


def call_of(name, parameters):
    """How the call is written, with `...` for its keywords."""
    if name.endswith(".__getitem__"):
        return f"{name.partition('.')[0]}[{', '.join(parameters)}]"
    marks = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    shown = [
        "..." if value.kind == value.KEYWORD_ONLY else marks.get(value.kind, "") + key
        for key, value in parameters.items()
    ]
    return f"{name}({', '.join(dict.fromkeys(shown))})"


def default_of(parameter):
    return "" if parameter.default is parameter.empty else f"`{parameter.default!r}`".replace("'", '"')


def table(titles, rows):
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def entry(name, thing, described):
    """One name's part of the page. `described` has each option so far, so that none is told twice."""
    text, sections = sections_of(thing)
    parameters = parameters_of(thing)
    title = name if parameters is None else call_of(name, parameters)
    parts = [f"{'###' if '.' in name else '##'} `{title}`", text]

    options = entries_of(sections.get("Args", sections.get("Attributes", "")))
    rows, repeated = [], {}
    for key, meaning in options.items():
        default = [default_of(parameters[key])] if parameters else []
        first = described.setdefault((key, meaning, *default), name)
        if first == name:
            rows.append([f"`{key}`", *default, meaning])
        else:
            repeated.setdefault(first, []).append(f"`{key}`")
    if rows:
        parts.append(
            table(["Option", "Default", "Meaning"] if parameters else ["Attribute", "Meaning"], rows)
        )
    parts += [f"As for `{first}`: {', '.join(keys)}." for first, keys in repeated.items()]
    parts += [f"Raises `{error}`: {why}" for error, why in entries_of(sections.get("Raises", "")).items()]
    return "\n\n".join(parts)


def page_text():
    described = {}
    return "\n".join([OPENING, *(entry(*named, described) + "\n" for named in public_objects().items())])


if __name__ == "__main__":
    PAGE.write_text(page_text())
