"""`--where`: conditions on a column's value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from more_itertools import collapse


@dataclass(frozen=True)
class RowCondition:
    """Requires that `column` has one of `values` or, if `is_negated`, none of them."""

    column: str
    values: tuple[str, ...]
    is_negated: bool = False

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.is_negated else '='}{','.join(self.values)}"

    def accepts_value(self, value: Any) -> bool:
        """Return whether `value`, or any item of a list, satisfies the condition."""
        return self._folded_values.isdisjoint(format_comparable_texts(value)) == self.is_negated

    @cached_property
    def _folded_values(self) -> frozenset[str]:
        return frozenset(value.casefold() for value in self.values)


def format_comparable_texts(value: Any) -> list[str]:
    """Return the case-folded text of `value` or of each of its items. Null is ""."""
    items = collapse(value, base_type=dict) if isinstance(value, list) else [value]
    return [str(item).casefold() for item in items if item is not None] or [""]
