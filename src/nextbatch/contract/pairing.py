"""Which array of the data goes to which input or output of the model."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.signatures import ModelInput, ModelOutput
from nextbatch.core.errors import Fix, ShapeError, listed, plural
from nextbatch.core.field import Field
from nextbatch.core.trees import Tree, leaves, rebuild

Port = TypeVar("Port", bound=ModelInput | ModelOutput)  # an input or an output of the model


def spread(option: Any, tree: Tree[Any], name: str) -> list[Any]:
    """An option's value for each leaf: one for all, a dict by key or a sequence by position."""
    count = len(leaves(tree))
    if not isinstance(option, Mapping | tuple | list):
        return [option] * count
    if isinstance(option, Mapping) and isinstance(tree, dict) and set(option) <= set(tree):
        return [option.get(key) for key in tree]
    if isinstance(option, tuple | list) and len(option) == count:
        return list(option)
    expected = (
        f"a dict with the keys {listed(list(tree))}" if isinstance(tree, dict) else f"{count} in a tuple"
    )
    raise ShapeError.of(f"{name}={option!r} does not match the arrays", fix=f"give one {name}, or {expected}")


def pair(
    data: Tree[Field], ports: Tree[Port], side: Literal["x", "y"], report: ReportBuilder
) -> tuple[Tree[Field], Sequence[Port | None]]:
    """The data arranged as the model takes it, and the port of each of its arrays, where one is known."""
    fields = leaves(data)
    in_order: list[Port] = leaves(ports)
    unpaired = [None] * len(fields)
    if not fields or not in_order:
        return data, unpaired
    names = list(ports) if isinstance(ports, dict) else [port.name for port in in_order]

    if isinstance(data, dict) and isinstance(ports, dict):
        # An output needs no labels, but an input needs its data.
        if set(data) == set(ports) or (side == "y" and set(data) < set(ports)):
            return data, [ports[key] for key in data]
    elif len(fields) == 1 and len(in_order) == 1:
        return rebuild(ports, iter(fields)), in_order
    elif isinstance(data, dict) and sorted(map(str, data)) == sorted(names):
        report.adapted(f"{side}: the dict becomes a tuple in the model's order: {listed(names)}")
        return tuple(data[name] for name in names), in_order
    elif isinstance(data, tuple) and isinstance(ports, tuple) and len(data) == len(ports):
        return data, in_order

    # Several arrays of labels may be right for one output if little is known of it.
    if isinstance(ports, ModelOutput) and ports.shape is None:
        return data, in_order * len(fields)
    if isinstance(ports, ModelOutput) and ports.loss.takes == "anything":
        return data, unpaired
    _refuse(data, names, side, report)
    return data, unpaired


def _refuse(data: Tree[Field], names: list[str], side: str, report: ReportBuilder) -> None:
    if isinstance(data, dict):
        data_has = f"the keys {listed(list(data))}"
    elif isinstance(data, tuple):
        data_has = f"{len(data)} arrays in a tuple"
    else:
        data_has = "one array"
    kind = "input" if side == "x" else "output"
    model_has = f"{len(names)} {plural(kind, len(names))}"

    has_one_wrong_key = isinstance(data, dict) and len(data) == 1
    if all(names) and (len(names) > 1 or has_one_wrong_key):
        model_has += f" ({listed(names)})"
        entries = ", ".join(f"{name!r}: ..." for name in names)
        fix = f"name each array: `{side} = {{{entries}}}`"
        if side == "x":
            fix = Fix(fix, ", or from a table ", load_with(features={name: [...] for name in names}))
    elif len(names) == 1:
        fix = f"join them into one array: `{side} = np.column_stack([...])`"
    else:
        entries = ", ".join("..." for _ in names)
        fix = f"give them in the model's order: `{side} = ({entries})`"
    report.refuse(f"{side} has {data_has}, but the model has {model_has}", fix)
