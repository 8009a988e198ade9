"""Which array of the data goes to which input or output of the model."""

from collections.abc import Mapping
from typing import Any, TypeVar

from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.signatures import ModelInput, ModelOutput
from nextbatch.core.errors import Fix, ShapeError, listed
from nextbatch.core.schema import Field
from nextbatch.core.trees import Tree, leaves

Port = TypeVar("Port", bound=ModelInput | ModelOutput)


def spread(option: Any, tree: Tree[Any], name: str) -> list[Any]:
    """An option's value for each leaf: one for all, a dict by key or a sequence by position."""
    count = len(leaves(tree))
    if isinstance(option, Mapping):
        if isinstance(tree, dict) and set(option) <= set(tree):
            return [option.get(key) for key in tree]
    elif not isinstance(option, tuple | list):
        return [option] * count
    elif len(option) == count:
        return list(option)
    expected = (
        f"a dict with the keys {listed(list(tree))}" if isinstance(tree, dict) else f"{count} in a tuple"
    )
    raise ShapeError.of(f"{name}={option!r} does not match the arrays", fix=f"give one {name}, or {expected}")


def pair(
    data: Tree[Field], ports: Tree[Port], side: str, report: ReportBuilder
) -> tuple[Tree[Field], list[Port | None]]:
    """The data arranged as the model takes it, and the port of each of its leaves, where one is known."""
    fields = leaves(data)
    wanted: list[Port] = leaves(ports)
    unpaired: list[Port | None] = [None] * len(fields)
    paired: list[Port | None] = list(wanted)
    if not fields or not wanted:
        return data, unpaired
    if len(fields) == len(wanted) == 1 and not (isinstance(data, dict) and isinstance(ports, dict)):
        if isinstance(ports, dict):
            return dict.fromkeys(ports, fields[0]), paired
        return (fields[0],) if isinstance(ports, tuple) else fields[0], paired
    names = list(ports) if isinstance(ports, dict) else [port.name for port in wanted]
    if isinstance(data, dict) and isinstance(ports, dict):
        # An output needs no labels, but an input needs its data.
        if set(data) == set(ports) or (side == "y" and set(data) < set(ports)):
            return data, [ports[key] for key in data]
    elif isinstance(data, dict) and sorted(map(str, data)) == sorted(names):
        report.adapted(f"{side}: the dict becomes a tuple in the model's order: {listed(names)}")
        return tuple(data[name] for name in names), paired
    elif isinstance(data, tuple) and isinstance(ports, tuple) and len(data) == len(ports):
        return data, paired
    if isinstance(ports, ModelOutput) and ports.shape is None:
        return data, [ports] * len(fields)
    if isinstance(ports, ModelOutput) and ports.loss.takes == "anything":
        return data, unpaired
    _refuse(data, names, side, report)
    return data, unpaired


def _refuse(data: Tree[Field], names: list[str], side: str, report: ReportBuilder) -> None:
    ports = f"{len(names)} {'input' if side == 'x' else 'output'}{'s' * (len(names) > 1)}"
    named = all(names) and len(names) > 1
    has = f"{len(data)} arrays in a tuple" if isinstance(data, tuple) else "one array"
    if isinstance(data, dict):
        has = f"the keys {listed(list(data))}"
    if named or (all(names) and isinstance(data, dict) and len(data) == 1):
        form = "{" + ", ".join(f"{name!r}: ..." for name in names) + "}"
        fix = f"name each array: `{side} = {form}`"
        if side == "x":
            fix = Fix(fix, ", or from a table ", load_with(features={name: [...] for name in names}))
        ports += f" ({listed(names)})"
    elif len(names) == 1:
        fix = f"join them into one array: `{side} = np.column_stack([...])`"
    else:
        fix = f"give them in the model's order: `{side} = ({', '.join(['...'] * len(names))})`"
    report.refuse(f"{side} has {has}, but the model has {ports}", fix)
