"""The command line takes its flags from `fix.options`, so an option that a text only spells gets none."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import nextbatch

PACKAGE = Path(nextbatch.__file__).parent
KEYWORDS = "|".join(inspect.signature(nextbatch.load).parameters)
# A keyword with a value after it. A bare `drop=` only names the option.
KEYWORD_AND_VALUE = re.compile(rf"(?<![\w.-])({KEYWORDS})=(?:[\w'\"\[({{-]|\.\.\.)")
WORDING_CALLS = {"Fix", "note", "refuse", "warn"}

# Texts in which such a keyword belongs to another call than `load`.
OTHER_CALLS = {
    "read=": "it takes a function, which can be no flag",
    "y=dict(zip(": "nor can a dict",
    ", and then load({}, like=train)": "it is a second call",
    "load the training data with": "the options are for the earlier call, since like= refuses them",
    "model.partial_fit(x, y, classes=": "classes= is scikit-learn's",
    "batches(..., one_hot=True)": "that one_hot= is for the labels",
}


def name_of(call):
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def worded(scope):
    """The expressions in a module or function that become a fix, a warning or a finding."""
    for node in ast.walk(scope):
        if isinstance(node, ast.Call):
            yield from (each.value for each in node.keywords if (each.arg or "").endswith("fix"))
            if name_of(node) in WORDING_CALLS:
                yield from node.args
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "").lower().endswith("fix"):
            yield node.value


def assigned_values(statements):
    """Each variable's name, and all that is assigned or added to it."""
    values = {}
    for node in statements:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name):
                values.setdefault(target.id, []).append(node.value)
    return values


def texts_in(node, variables):
    """The line and text of each string that goes into an expression, also by way of a variable."""
    if isinstance(node, ast.Call) and name_of(node) == "described":
        return  # Fix.described is given its options beside the text
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    elif isinstance(node, ast.JoinedStr):
        yield (
            node.lineno,
            "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values),
        )
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                yield from texts_in(part.value, variables)
    elif isinstance(node, ast.Name):
        others = {name: values for name, values in variables.items() if name != node.id}
        for value in variables.get(node.id, []):
            yield from texts_in(value, others)
    else:
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child, variables)


def spelt_options(source):
    module = ast.parse(source)
    constants = assigned_values(module.body)
    scopes = [(module, constants)]
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            scopes.append((node, constants | assigned_values(ast.walk(node))))
    texts = set()
    for scope, variables in scopes:
        for expression in worded(scope):
            texts.update(texts_in(expression, variables))
    return sorted((line, text) for line, text in texts if KEYWORD_AND_VALUE.search(text))


@pytest.fixture(scope="module")
def spelt_in_package():
    return [
        f"{path.relative_to(PACKAGE)}:{line}: {text}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for line, text in spelt_options(path.read_text(encoding="utf-8"))
    ]


def test_no_fix_only_spells_an_option_of_load(spelt_in_package):
    assert [text for text in spelt_in_package if not any(other in text for other in OTHER_CALLS)] == []


def test_each_exception_is_still_needed(spelt_in_package):
    assert [other for other in OTHER_CALLS if not any(other in text for text in spelt_in_package)] == []


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("DataError.of('bad', fix='give header=None')", 1),
        ("DataError.of('bad', fix=f'drop={names!r}')", 1),
        ("DataError.of('bad', fix=Fix('try sep=\";\" or ', {'header': None}))", 1),
        ("def f():\n hint = 'try'\n hint += ' label=...'\n report.refuse('bad', f'so {hint}')", 1),
        ("HINT = 'scale=255'\ndef f():\n warn('large. Fix: ' + HINT)", 1),
        ("DataError.of(f'scale={value!r} is unknown', fix=Fix({'scale': 255}))", 0),
        ("DataError.of('bad', fix='check label=, features= and drop=')", 0),
        ("report.note('short', 'batches(32, drop_last=True)')", 0),
    ],
)
def test_the_scan_tells_a_spelt_option_from_other_text(code, count):
    assert len(spelt_options(code)) == count
