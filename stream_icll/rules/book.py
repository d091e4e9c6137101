"""A set of rules, and which of them decides each transaction."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stream_icll.errors import UserError
from stream_icll.features.entities import EntityFeatures
from stream_icll.features.featurizer import HOUR_OF_DAY, WEEKDAY
from stream_icll.features.listing import Feature, computed_positions
from stream_icll.rules.facts import SCORE, Facts
from stream_icll.schema.actions import Ruling
from stream_icll.schema.derived import AGE, DOMAIN, NETWORK
from stream_icll.settings import Roles

if TYPE_CHECKING:
    from stream_icll.rules.conditions import Condition


@dataclass(frozen=True)
class Rule:
    """One in `shadow` decides nothing, and counts the transactions that it would have."""

    name: str
    condition: "Condition"
    ruling: Ruling
    shadow: bool


@dataclass(frozen=True)
class RuleBook:
    """Rules in their order, and the files that they came from. `fields` are declared to exist, if only rarely."""

    rules: Sequence[Rule] = ()
    fields: Set[str] = frozenset()
    files: Sequence[Path] = ()

    def apply(self, facts: Facts) -> tuple[np.ndarray, np.ndarray]:
        """By row: its `Ruling`, and the names of the rules that it hit, or None. The one that decided is the last."""
        rulings = np.full(facts.rows, Ruling.NONE, np.int8)
        hits = np.full(facts.rows, None)
        for rule in self.rules:
            rows = np.flatnonzero(rule.condition.holds(facts) & (rulings == Ruling.NONE.value))
            if not rule.shadow:
                rulings[rows] = rule.ruling
            for row in rows.tolist():
                hits[row] = [*(hits[row] or ()), rule.name]
        return rulings, hits

    def check_names(
        self, roles: Roles, histories: bool, features: Sequence[Feature], columns: Iterable[str] | None
    ) -> None:
        """Refuse a name that means nothing. Without `columns`, all but an entity's features may be fields."""
        fields = {*(columns or ()), *self.fields, *roles.entity_columns, *filter(None, [roles.amount])}
        hidden = {roles.label, roles.id_field, *roles.time_fields} - roles.entity_columns
        hidden |= {name for rule in self.rules for name in rule.condition.names if roles.is_unused(name)}
        fields -= hidden
        computed = _computed_names(roles, histories, features, fields) - fields
        known = fields | computed | {f"{name}.{kind}" for name in fields for kind in (DOMAIN, NETWORK)}
        for rule in self.rules:
            condition = rule.condition
            for name in sorted(condition.names):
                may_be_field = columns is None and name.partition(".")[0] not in roles.entity
                if name in hidden:
                    problem = f"rules cannot see {name!r}, which is the id, time or label, or is ignored"
                elif name in computed and name in condition.text_names:
                    problem = f"{name!r} is a number, and is compared with a text"
                elif name not in known and not may_be_field:
                    problem = _unknown(name, known)
                else:
                    continue
                raise UserError(f"{self.files[0]}, rule {rule.name!r}: {problem}")


def _computed_names(roles: Roles, histories: bool, listed: Sequence[Feature], fields: Set[str]) -> set[str]:
    """With those that are not features yet, but would be once their fields have come."""
    categories = [Feature("category", name, "share") for name in sorted(fields - set(roles.entity))]
    of_entities = EntityFeatures(roles.entity if histories else (), roles.amount, 0).locate(
        listed or categories
    )
    names = {SCORE, *computed_positions([HOUR_OF_DAY, WEEKDAY, *listed, *of_entities])}
    names |= {
        f"{field}.{aspect}" for field in fields - set(roles.entity) for aspect in (AGE, "share", "fraud_rate")
    }
    return names | ({f"{roles.amount}.cents"} if roles.amount else set())


def _unknown(name: str, known: Set[str]) -> str:
    problem = f"there is no field or feature {name!r}"
    if close := get_close_matches(name, known, n=1):
        return f"{problem}; did you mean {close[0]!r}?"
    return f"{problem}. Put a text in single quotes, and list a field that has not come yet under `fields`"
