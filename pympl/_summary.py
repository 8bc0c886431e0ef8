"""A model as text."""

import math

from pympl._plan import Node, Plan
from pympl.layers import Residual


def _rows(plan: Plan) -> list[tuple[str, Node, int, str]]:
    """For each layer: its indented name, its node, its own parameters' count, and its tie."""
    rows = []
    for node in plan.nodes:
        if node.kind == "residual_end":
            continue
        count, tie = 0, ""
        for slot in node.slots:
            owner = plan.slots[slot.number].key
            if owner != slot.key:
                tie = f"tied to layer {owner.rpartition('.')[0]}"
            elif slot.tensor.trained:
                count += math.prod(slot.tensor.shape)
        name = "Residual" if isinstance(node.layer, Residual) else repr(node.layer)
        rows.append((f"{'  ' * node.path.count('.')}{node.path}: {name}", node, count, tie))
    return rows


def outline(plan: Plan, title: str, dtype: str) -> str:
    """One line a layer, under one with the sizes."""
    rows = _rows(plan)
    total = sum(count for _, _, count, _ in rows)
    head = f"{title}({plan.n_inputs} -> {plan.n_outputs}, {total:,} parameters, {dtype})"
    return "\n".join([head, *(f"  {name}{f' ({tie})' if tie else ''}" for name, *_, tie in rows)])


def table(plan: Plan, dtype: str, zeros: dict[str, float]) -> str:
    """Each layer's output width, tensors and parameter count. `zeros` is by pruned key."""
    lines = [("Layer", "Outputs", "Parameters", "Shapes")]
    rows = _rows(plan)
    for name, node, count, tie in rows:
        notes = [f"{slot.tensor.name} {slot.tensor.shape}" for slot in node.slots]
        notes += [f"{zeros[slot.key]:.0%} pruned" for slot in node.slots if slot.key in zeros]
        lines.append((name, str(node.n_out), f"{count:,}", ", ".join(filter(None, [*notes, tie]))))
    lines.append(("Total", "", f"{sum(count for _, _, count, _ in rows):,}", dtype))
    width = max(len(line[0]) for line in lines)
    return "\n".join(f"{a:<{width}}  {b:>7}  {c:>11}  {d}".rstrip() for a, b, c, d in lines)
