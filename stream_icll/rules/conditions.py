"""A rule's condition, from SQL to functions of a batch. The text is parsed by sqlglot, and never executed."""

import operator
import re
from collections.abc import Callable, Mapping, Set
from fnmatch import translate
from functools import reduce
from glob import escape
from typing import Any, NamedTuple

import numpy as np
import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from stream_icll.rules.facts import Facts, Texts, comparable

MAX_LENGTH = 2_000  # characters; many values belong in a list
MAX_DEPTH = 300  # of the parsed tree, which is evaluated by recursion
MAX_WILDCARDS = 8
CODE_DIGITS = 13  # a whole number of so many is a card or an account, which a float may not hold exactly

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_ARITHMETIC: dict[type, np.ufunc] = {
    exp.Add: np.add,
    exp.Sub: np.subtract,
    exp.Mul: np.multiply,
    exp.Div: np.divide,
    exp.Mod: np.fmod,
}


class BadCondition(Exception):
    """What is wrong with it."""


class Truth(NamedTuple):
    """By row. As in SQL, a test of a missing value is neither."""

    holds: np.ndarray
    fails: np.ndarray

    @classmethod
    def of(cls, holds: np.ndarray, is_known: np.ndarray) -> "Truth":
        return cls(holds & is_known, ~holds & is_known)

    def negated(self) -> "Truth":
        return Truth(self.fails, self.holds)

    def both(self, other: "Truth") -> "Truth":
        return Truth(self.holds & other.holds, self.fails | other.fails)

    def either(self, other: "Truth") -> "Truth":
        return Truth(self.holds | other.holds, self.fails & other.fails)


Test = Callable[[Facts], Truth]


class Condition:
    """`names` are all that it reads, and `text_names` those that it reads as text.

    >>> sorted(Condition("amount > 2 * card.usual and card not in trusted", {"trusted": set()}).names)
    ['amount', 'card', 'card.usual']
    """

    def __init__(self, text: str, lists: Mapping[str, Set[str]]) -> None:
        self.names: set[str] = set()
        self.text_names: set[str] = set()
        self._lists = lists
        if len(text) > MAX_LENGTH:
            raise BadCondition(f"it is longer than {MAX_LENGTH:,} characters; put many values in a list")
        try:
            tree = sqlglot.condition(text)
        except ParseError as error:
            near = error.errors[0].get("highlight") if error.errors else None
            raise BadCondition(f"it cannot be read near {near!r}" if near else "it cannot be read") from None
        except SqlglotError:
            raise BadCondition("it cannot be read; are its quotes closed?") from None
        if _depth(tree) > MAX_DEPTH:
            raise BadCondition("it is nested too deeply")
        self._test = self._truth(tree)

    def holds(self, facts: Facts) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._test(facts).holds

    def _truth(self, node: Any) -> Test:
        match node:
            case exp.Paren():
                return self._truth(node.this)
            case exp.Not():
                inner = self._truth(node.this)
                return lambda facts: inner(facts).negated()
            case exp.And() | exp.Or():
                return _joined(
                    Truth.both if isinstance(node, exp.And) else Truth.either,
                    map(self._truth, node.flatten()),
                )
            case exp.Between():
                bounds = [(operator.ge, node.args["low"]), (operator.le, node.args["high"])]
                return _joined(
                    Truth.both, [self._compare_numbers(test, node.this, bound) for test, bound in bounds]
                )
            case exp.In():
                return self._membership(node)
            case exp.Like() | exp.ILike():
                return self._likeness(node)
            case exp.Is() if isinstance(node.expression, exp.Null) and isinstance(node.this, exp.Column):
                return self._absence(self._name(node.this))
            case exp.Column() | exp.Boolean():
                return self._compare_numbers(operator.ne, node, exp.Literal.number(0))
            case _ if type(node) in _COMPARISONS:
                return self._comparison(_COMPARISONS[type(node)], node.this, node.expression)
        raise _unsupported(node, "a test")

    def _comparison(self, test: Callable[[Any, Any], Any], left: Any, right: Any) -> Test:
        if _is_text(left) or _is_text(right):
            if test not in (operator.eq, operator.ne):
                raise BadCondition("texts can be compared only by = and <>")
            return _compare_texts(test, self._text(left), self._text(right))
        by_number = self._compare_numbers(test, left, right)
        are_names = isinstance(left, exp.Column) and isinstance(right, exp.Column)
        if test not in (operator.eq, operator.ne) or not are_names:
            return by_number

        # Two fields, which may hold either.
        first = self._name(left)
        second = self._name(right)
        by_text = _compare_texts(test, lambda facts: facts.texts(first), lambda facts: facts.texts(second))

        def compare(facts: Facts) -> Truth:
            is_numeric = facts.is_computed(first) or facts.is_computed(second)
            return by_number(facts) if is_numeric else by_text(facts)

        return compare

    def _compare_numbers(self, test: Callable[[Any, Any], Any], left: Any, right: Any) -> Test:
        read_left = self._number(left)
        read_right = self._number(right)

        def compare(facts: Facts) -> Truth:
            first = read_left(facts)
            second = read_right(facts)
            return Truth.of(test(first, second), ~(np.isnan(first) | np.isnan(second)))

        return compare

    def _membership(self, node: exp.In) -> Test:
        named = node.args.get("field")
        if isinstance(named, exp.Column):
            if named.name not in self._lists:
                raise BadCondition(
                    f"there is no list {named.name!r}; [lists] has {', '.join(self._lists) or 'none'}"
                )
            members = self._lists[named.name]
        elif not node.expressions:
            raise _unsupported(node, "a test")
        elif all(isinstance(each, exp.Literal) and _is_text(each) for each in node.expressions):
            members = set(comparable([each.this.strip() for each in node.expressions]))
        else:
            return _joined(
                Truth.either, [self._comparison(operator.eq, node.this, each) for each in node.expressions]
            )
        return _test_texts(self._text(node.this), members.__contains__)

    def _likeness(self, node: Any) -> Test:
        pattern = node.expression
        if (
            not (isinstance(pattern, exp.Literal) and pattern.is_string)
            or pattern.this.count("%") > MAX_WILDCARDS
        ):
            raise BadCondition(f"LIKE takes a quoted pattern with at most {MAX_WILDCARDS} of %")
        # By way of a shell's pattern, whose translation cannot backtrack for long.
        wildcards = escape(pattern.this).replace("%", "*").replace("_", "?")
        compiled = re.compile(translate(wildcards), re.IGNORECASE if isinstance(node, exp.ILike) else 0)
        test = _test_texts(self._text(node.this), compiled.match)
        return (lambda facts: test(facts).negated()) if node.args.get("negate") else test

    def _absence(self, name: str) -> Test:
        def is_missing(facts: Facts) -> Truth:
            missing = (
                np.isnan(facts.numbers(name)) if facts.is_computed(name) else ~facts.texts(name).where(bool)
            )
            return Truth(missing, ~missing)

        return is_missing

    def _number(self, node: Any) -> Callable[[Facts], np.ndarray]:
        match node:
            case exp.Paren():
                return self._number(node.this)
            case exp.Column():
                name = self._name(node)
                return lambda facts: facts.numbers(name)
            case exp.Literal() | exp.Boolean() if not node.is_string:
                value = float(node.this)
                return lambda facts: np.full(facts.rows, value)
            case exp.Neg() | exp.Abs():
                inner = self._number(node.this)
                change = np.negative if isinstance(node, exp.Neg) else np.abs
                return lambda facts: change(inner(facts))
            case _ if type(node) in _ARITHMETIC:
                left = self._number(node.this)
                right = self._number(node.expression)
                return lambda facts: _ARITHMETIC[type(node)](left(facts), right(facts))
        raise _unsupported(node, "a number")

    def _text(self, node: Any) -> Callable[[Facts], Texts]:
        match node:
            case exp.Paren():
                return self._text(node.this)
            case exp.Column():
                name = self._name(node)
                self.text_names.add(name)
                return lambda facts: facts.texts(name)
            case exp.Literal():
                (spelling,) = comparable([node.this.strip()])
                return lambda facts: Texts([spelling], np.zeros(facts.rows, np.intp))
            case exp.Lower():
                inner = self._text(node.this)
                return lambda facts: _lowered(inner(facts))
        raise _unsupported(node, "a text")

    def _name(self, node: exp.Column) -> str:
        name = ".".join(part.name for part in node.parts)
        self.names.add(name)
        return name


def _depth(tree: Any) -> int:
    depth = 0
    level = [tree]
    while level:
        level = [child for node in level for child in node.iter_expressions()]
        depth += 1
    return depth


def _is_text(node: Any) -> bool:
    if isinstance(node, exp.Literal):
        return node.is_string or (node.this.isdigit() and len(node.this) >= CODE_DIGITS)
    return isinstance(node, exp.Lower)


def _unsupported(node: Any, wanted: str) -> BadCondition:
    hint = "; write IS NULL" if isinstance(node, exp.Null) else ""
    return BadCondition(f"{node.sql()[:60]!r} is not {wanted} that rules know{hint}")


def _joined(join: Callable[[Truth, Truth], Truth], tests: Any) -> Test:
    parts: list[Test] = list(tests)
    return lambda facts: reduce(join, [part(facts) for part in parts])


def _test_texts(read: Callable[[Facts], Texts], holds: Callable[[str], object]) -> Test:
    def test(facts: Facts) -> Truth:
        texts = read(facts)
        return Truth.of(texts.where(holds), texts.where(bool))

    return test


def _compare_texts(
    test: Callable[[Any, Any], Any], read_left: Callable[[Facts], Texts], read_right: Callable[[Facts], Texts]
) -> Test:
    def compare(facts: Facts) -> Truth:
        left = read_left(facts)
        right = read_right(facts)
        return Truth.of(test(left.by_row(), right.by_row()), left.where(bool) & right.where(bool))

    return compare


def _lowered(texts: Texts) -> Texts:
    return Texts([each.lower() for each in texts.spellings], texts.positions)
