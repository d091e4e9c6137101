"""Every setting, declared once. The flags, the TOML file, the environment and the docs derive from these."""

import re
from dataclasses import Field, dataclass, field, fields
from math import inf, isfinite
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from stream_icll.durations import DAY
from stream_icll.errors import UserError

Duration = Annotated[float, "duration"]
DurationRange = Annotated[tuple[float, float], "duration"]
Sampler = Literal["hard", "none", "under", "over", "both", "smote", "adasyn", "weighted", "balanced"]
Cost = Literal["class", "balanced", "amount", "none"]
Loss = Literal["log", "focal"]
LearnerName = Literal["trees", "logistic", "hoeffding", "forest"]
LABEL_ROLES = ("id", "label", "time", "outcome", "source")


def setting(
    default: Any, help: str, metavar: str | None = None, *, secret: bool = False, **bounds: float
) -> Any:
    """Declare a setting. `bounds` are click's: min, max, min_open and max_open.

    The value of a `secret` one is left out of its group's repr, and out of errors.
    """
    metadata = {"help": help, "metavar": metavar, "secret": secret, "bounds": bounds}
    return field(default=default, repr=not secret, metadata=metadata)


def value_type(declared: Field) -> Any:
    """A setting's type, without the None that an optional one allows."""
    if get_origin(declared.type) not in (Union, UnionType):
        return declared.type
    (kind,) = set(get_args(declared.type)) - {NoneType}
    return kind


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings, which checks every value against its declared type and bounds when it is made.

    >>> AlertSettings(budget=0)
    Traceback (most recent call last):
    ValueError: budget must be a finite number above 0 and at most 1, not 0
    """

    title: ClassVar[str]  # of its section in the help and in docs/settings.md

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if isinstance(value, list):
                value = tuple(value)
                object.__setattr__(self, declared.name, value)  # the class is frozen
            _check(declared, value)

    def unused(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with the flag that would give it one."""
        return {}


def _check(declared: Field, value: Any) -> None:
    if value is None and NoneType in get_args(declared.type):
        return
    is_valid, requirement = _validate(value, value_type(declared), declared.metadata["bounds"])
    if is_valid:
        return
    message = f"{declared.name} must be {requirement}"
    if not declared.metadata["secret"]:
        message += f", not {value!r}"
    raise ValueError(message)


def _validate(value: Any, kind: Any, bounds: dict[str, float]) -> tuple[bool, str]:
    """Whether the value is of this type and within these bounds, and that requirement in words."""
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        return isinstance(value, str) and value in choices, f"one of {', '.join(map(repr, choices))}"
    if kind is bool:
        return value in (True, False), "True or False"
    if kind is int:
        is_valid = _is_number(value) and isinstance(value, Integral) and _is_within(value, bounds)
        return is_valid, f"a whole number {_describe(bounds)}"
    if kind is float:
        return _is_number(value) and _is_within(value, bounds), f"a finite number {_describe(bounds)}"
    if kind == Duration:
        return _is_duration(value), "a finite number of seconds, 0 or more"
    if kind == DurationRange:
        is_pair = isinstance(value, tuple) and len(value) == 2
        is_valid = is_pair and all(map(_is_duration, value)) and value[0] <= value[1]
        return is_valid, "two finite numbers of seconds, 0 or more, the shorter first"
    if kind == tuple[str, ...]:
        return isinstance(value, tuple) and all(isinstance(each, str) for each in value), "a tuple of strings"
    return isinstance(value, kind), f"a {kind.__name__}"


def _is_number(value: Any) -> bool:
    """Finite, and so not NaN. Python counts a bool as a number, but here it is a mistake."""
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)


def _is_duration(value: Any) -> bool:
    return _is_number(value) and value >= 0


def _is_within(value: Any, bounds: dict[str, float]) -> bool:
    low = bounds.get("min", -inf)
    high = bounds.get("max", inf)
    clears_low = value > low if bounds.get("min_open") else value >= low
    clears_high = value < high if bounds.get("max_open") else value <= high
    return clears_low and clears_high


def _describe(bounds: dict[str, float]) -> str:
    limits = []
    if "min" in bounds:
        relation = "above" if bounds.get("min_open") else "no less than"
        limits.append(f"{relation} {bounds['min']}")
    if "max" in bounds:
        relation = "below" if bounds.get("max_open") else "at most"
        limits.append(f"{relation} {bounds['max']}")
    return " and ".join(limits)


def ignored_prefix(given: str) -> str:
    return given.removesuffix("*") if given.endswith(("*", ".")) else f"{given}."


@dataclass(frozen=True, kw_only=True)
class Roles(Settings):
    """Which columns of a file, or fields of a message, mean what. Any other column can become a feature."""

    title = "Column roles"

    time: tuple[str, ...] = setting((), "When it happened. It may be split over columns.", "COL")
    time_unit: Literal["s", "ms", "h", "d"] | None = setting(None, "Unit of numeric times.")
    time_format: str | None = setting(
        None, "strptime format of text times, such as %d/%m/%Y %H:%M.", "FORMAT"
    )
    label: str | None = setting(None, "Whether it was a fraud.", "COL")
    fraud_value: str | None = setting(None, "The label value that means fraud.", "VALUE")
    unknown_value: str | None = setting(None, "The label value that means it will never be known.", "VALUE")
    amount: str | None = setting(None, "The money at stake.", "COL")
    currency: str | None = setting(None, "The amount's currency.", "COL")
    rates: Path | None = setting(None, "What one unit of each currency is worth in your own.", "FILE")
    id: str | None = setting(None, "What identifies a transaction.", "COL")
    entity: tuple[str, ...] = setting(
        (), "A card, merchant or device to keep a history of; card+zip for two as one.", "COL"
    )
    ignore: tuple[str, ...] = setting(
        (), "A column that must not become a feature; meta* for all that begin so.", "COL"
    )
    segment: tuple[str, ...] = setting(
        (), "A column whose values are no secret, and may be stored and shown.", "COL"
    )
    alias: tuple[str, ...] = setting((), "Read a column that was renamed under its old name.", "NEW=OLD")
    label_field: tuple[str, ...] = setting(
        (),
        "Your name for a label's id, label, time, outcome or source; label= if all are frauds.",
        "ROLE=NAME",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for given in self.label_field:
            role, is_assigned, name = given.partition("=")
            if role not in LABEL_ROLES or not is_assigned or not (name or role == "label"):
                raise ValueError(
                    f"label_field must be written ROLE=NAME, as in id=payment_id, not {given!r};"
                    f" the roles are {', '.join(LABEL_ROLES)}"
                )
        for alias in self.alias:
            new, _, old = alias.partition("=")
            if not new or not old:
                raise ValueError(f"alias must be written NEW=OLD, as in amount_eur=amount, not {alias!r}")
        aliases = self.aliases
        if len(aliases) < len(set(self.alias)):
            raise ValueError("alias gives one new name two old ones; keep one")
        for new in aliases.keys() & {
            *aliases.values(),
            *self.time,
            self.id,
            self.amount,
            self.currency,
            *self.entity,
        }:
            raise ValueError(
                f"alias renames {new!r}, which is a name in use; write NEW=OLD, and give roles by OLD"
            )

    @property
    def entity_columns(self) -> set[str]:
        """With the parts of those that are composite."""
        return {*self.entity, *(part for name in self.entity for part in name.split("+"))}

    @property
    def aliases(self) -> dict[str, str]:
        """The old names, by the new."""
        return dict(alias.split("=", 1) for alias in self.alias)

    @property
    def label_fields(self) -> dict[str, str]:
        """The user's names, by role."""
        return dict(each.split("=", 1) for each in self.label_field)

    def is_unused(self, name: str) -> bool:
        """It is ignored, and is no part of a composite entity either."""
        return self.ignores(name) and name not in self.entity_columns

    def ignores(self, name: str) -> bool:
        """By its own name, by that of an object that it is nested in, or by a prefix. A role's column is exempt.

        >>> [Roles(ignore=("source", "tmp*")).ignores(name) for name in ("source.lsn", "sources", "tmp1")]
        [True, False, True]
        """
        if not self.ignore or name in (*self.entity, self.amount, self.currency):
            return False
        return name in self.ignore or name.startswith(tuple(map(ignored_prefix, self.ignore)))

    @property
    def id_field(self) -> str:
        """The field of a message that holds its id."""
        return self.id or "id"

    @property
    def time_fields(self) -> tuple[str, ...]:
        """The fields of a message that hold its time."""
        return self.time or ("time",)


@dataclass(frozen=True, kw_only=True)
class FileSettings(Settings):
    """How to read a history from files, and when its labels count as known."""

    title = "Files and their labels"

    label_delay: DurationRange | None = setting(
        None, "How late labels come: 7d, or 1d..7d for a random delay. Assumed and stated if left out."
    )
    label_time: str | None = setting(None, "When each label became known, instead of a delay.", "COL")
    labels_file: Path | None = setting(None, "Labels kept apart: an id, and optionally a label and a time.")
    only_fraud_labels: bool = setting(False, "Withhold legitimate labels, as a chargeback feed does.")
    decimal: Literal[".", ","] | None = setting(
        None, "Decimal mark, for numbers that could be read both ways."
    )
    encoding: str = setting("utf-8", "Encoding of text files.", "NAME")
    sheet: tuple[str, ...] = setting((), "The sheet of a workbook to read.", "NAME")
    keep: tuple[str, ...] = setting((), "Keep a column although it seems to give the label away.", "COL")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """What learns, how it treats the imbalance, and how much it remembers."""

    title = "Model"

    seed: int = setting(0, "Seed of every random choice.", min=0)
    layers: bool = setting(True, "Two ICLL layers, or one flat model set up as layer 2.")
    learner: LearnerName = setting("trees", "What learns in each layer.")
    sampler: Sampler = setting("hard", "How each layer resamples.")
    cost: Cost = setting("class", "How each layer weights its errors.")
    loss: Loss = setting("log", "What each layer minimises.")
    layer1_learner: LearnerName | None = setting(None, "Another learner for layer 1.")
    layer1_sampler: Sampler | None = setting(None, "Another sampler for layer 1.")
    layer1_cost: Cost | None = setting(None, "Another cost for layer 1.")
    layer1_loss: Loss | None = setting(None, "Another loss for layer 1.")
    fraud_share: float = setting(0.03, "Share of the rare class that samplers aim for.", min=0.001, max=0.5)
    batch_size: int = setting(100, "b for the balanced sampler; k is b times the fraud share.", min=2)
    class_weight: float = setting(1.5, "Weight of the rare class under the class cost.", min=0, min_open=True)
    focal_alpha: float = setting(0.25, "Focal loss: weight of the rare class.", min=0.01, max=0.99)
    focal_gamma: float = setting(2.0, "Focal loss: how much easy rows are discounted.", min=0, max=5)
    incremental: bool = setting(True, "Learn from labels between refreshes.")
    histories: bool = setting(True, "Derive features from each entity's history.")
    window: int = setting(30_000, "Most examples in the sliding window.", min=200)
    max_entities: int = setting(500_000, "Most entities remembered; the longest idle go first.", min=20_000)
    maturity: Duration = setting(30 * DAY, "Age at which an unlabelled transaction counts as legitimate.")
    retention: Duration = setting(120 * DAY, "Age up to which a label can still correct a transaction.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.retention < self.maturity:
            raise UserError("--retention is shorter than --maturity; raise the one or lower the other")

    def unused(self) -> dict[str, str]:
        unused = {}
        samplers = {self.sampler, self.layer1_sampler or self.sampler}
        if samplers == {"none"}:
            unused["fraud_share"] = "--sampler other than none"
        if "balanced" not in samplers:
            unused["batch_size"] = "--sampler balanced"
        if "class" not in (self.cost, self.layer1_cost):
            unused["class_weight"] = "--cost class"
        if "focal" not in (self.loss, self.layer1_loss):
            unused |= dict.fromkeys(("focal_alpha", "focal_gamma"), "--loss focal")
        if not self.layers:
            unused |= dict.fromkeys(
                ("layer1_learner", "layer1_sampler", "layer1_cost", "layer1_loss"), "--layers"
            )
        return unused


@dataclass(frozen=True, kw_only=True)
class AlertSettings(Settings):
    """The policy that turns scores into alerts, and what analysts can review."""

    title = "Alerts"

    policy: Literal["fbeta", "threshold", "budget", "cost"] = setting("fbeta", "How scores become alerts.")
    beta: float = setting(1.0, "fbeta: how many times recall outweighs precision.", min=0, min_open=True)
    threshold: float = setting(0.5, "threshold: the lowest score that alerts.", min=0, max=1)
    budget: float = setting(0.005, "budget: the share of traffic that alerts.", min=0, max=1, min_open=True)
    block_above: float | None = setting(None, "Block the alerts that score this or more.", "P", min=0, max=1)
    holdout: float = setting(
        0.05, "The share of would-be blocks that is let through, to learn from.", min=0, max=1
    )
    rules: Path | None = setting(None, "TOML file of rules, which overrule the policy.", "FILE")
    review_cost: float = setting(5.0, "What reviewing one alert costs, in the amount's currency.", min=0)
    top_k: int = setting(100, "Entities that analysts can review a day, for a backtest's figures.", min=1)

    def unused(self) -> dict[str, str]:
        policies = {"beta": "fbeta", "threshold": "threshold", "budget": "budget"}
        unused = {name: f"--policy {policy}" for name, policy in policies.items() if policy != self.policy}
        if self.block_above is None:
            unused["holdout"] = "--block-above"
        return unused

    def check_roles(self, roles: Roles) -> None:
        """Refuse what needs a column that these roles lack."""
        if self.policy == "cost" and not roles.amount:
            raise UserError("--policy cost weighs each score by its amount; name that column with --amount")
        if roles.rates and not (roles.currency and roles.amount):
            raise UserError("--rates converts amounts; name their columns with --amount and --currency")


@dataclass(frozen=True, kw_only=True)
class KafkaSettings(Settings):
    """Where the cluster is, how to connect to it, and which topics to use."""

    title = "Kafka"

    bootstrap: str = setting(
        "localhost:9092", "Brokers, separated by commas; or off, to serve HTTP alone.", "HOST:PORT"
    )
    kafka_option: tuple[str, ...] = setting(
        (), "A setting for the Kafka client (TLS, SASL).", "KEY=VALUE", secret=True
    )
    client: Literal["kafka-python", "confluent"] = setting("kafka-python", "The Kafka client library.")
    group: str = setting("stream-icll", "Consumer group.", "NAME")
    transactions_topic: str = setting("transactions", "Where transactions arrive.", "TOPIC")
    labels_topic: str = setting("labels", "Where labels arrive.", "TOPIC")
    scores_topic: str = setting("scores", "Where scores go.", "TOPIC")
    dead_letters_topic: str = setting("dead-letters", "Where unreadable messages go.", "TOPIC")
    drift_topic: str = setting("drift", "Where incidents go.", "TOPIC")
    partitions: int = setting(1, "Partitions of each topic that has to be created.", min=1)
    schema_registry: str | None = setting(
        None, "Schema registry for Avro and JSON Schema messages.", "URL", secret=True
    )
    skip_lost_offsets: bool = setting(
        False, "Go on although unread records are gone, or the topic or cluster is another."
    )
    max_message_bytes: int = setting(
        65_536, "Larger messages are dead-lettered, or refused over HTTP.", min=1
    )


@dataclass(frozen=True, kw_only=True)
class StateSettings(Settings):
    """Where a detector keeps what it has to remember across restarts."""

    title = "State"

    state_dir: Path | None = setting(None, "Directory for the model and the waiting transactions.", "DIR")
    state_url: str | None = setting(
        None, "PostgreSQL database that several workers share instead.", "URL", secret=True
    )
    hash_key: str | None = setting(
        None,
        "Secret that values are hashed with. If left out, it is the file hash.key in --state-dir.",
        secret=True,
    )

    def require_one(self) -> None:
        """Refuse unless there is exactly one place for the state. A backtest needs none."""
        if bool(self.state_dir) == bool(self.state_url):
            raise UserError("Give either --state-dir DIR or --state-url postgresql://...")


@dataclass(frozen=True, kw_only=True)
class MonitorSettings(Settings):
    """How a running service can be watched: its HTTP address and its log."""

    title = "Monitoring"

    http: str | None = setting(
        None,
        "Address of the API, dashboard, metrics and probes, or off. If left out, 127.0.0.1:8080; or, without"
        " the API, a free port if that one is taken.",
        "HOST:PORT",
    )
    log_format: Literal["text", "json"] = setting("text", "Form of the log on standard error.")


@dataclass(frozen=True, kw_only=True)
class ApiSettings(Settings):
    """Who may send transactions and labels over HTTP, and see single transactions."""

    title = "HTTP API"

    api_token: str | None = setting(None, "Bearer token. The API is off without one.", "SECRET", secret=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.api_token and not re.fullmatch(r"[!-~]+", self.api_token):
            raise ValueError("api_token must be ASCII, without spaces or line breaks")


@dataclass(frozen=True, kw_only=True)
class RemoteSettings(Settings):
    """Where a command finds a running service."""

    title = "A running service"

    api_url: str | None = setting(None, "Go through its HTTP API, and not to Kafka or the state.", "URL")


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    """The timing with which `replay` sends a history to Kafka."""

    title = "Pace"

    speed: float | None = setting(None, "Times real time. Flat out if left out.", "N", min=0, min_open=True)
    seed: int = setting(0, "Seed of random label delays.", min=0)


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(Settings):
    """The analysts that a backtest stands in for."""

    title = "Reviews in a backtest"

    review_delay: Duration | None = setting(None, "Give each review its verdict after so long.")


GROUPS: tuple[type[Settings], ...] = (
    Roles,
    FileSettings,
    ReplaySettings,
    ModelSettings,
    AlertSettings,
    ReviewSettings,
    KafkaSettings,
    StateSettings,
    MonitorSettings,
    ApiSettings,
    RemoteSettings,
)

_UNTREATED = {"layers": False, "sampler": "none", "cost": "none"}

# What `compare` runs, as changes to the model's settings.
METHODS: dict[str, dict[str, Any]] = {
    "icll": {},
    "icll-smote": {"sampler": "smote", "layer1_sampler": "hard"},
    "icll-focal": {"loss": "focal", "cost": "none"},
    "icll-amount": {"cost": "amount", "layer1_cost": "class"},
    "flat": {"layers": False},
    "untreated": _UNTREATED,
    "under": _UNTREATED | {"sampler": "under"},
    "over": _UNTREATED | {"sampler": "over"},
    "both": _UNTREATED | {"sampler": "both"},
    "smote": _UNTREATED | {"sampler": "smote"},
    "adasyn": _UNTREATED | {"sampler": "adasyn"},
    "weighted": _UNTREATED | {"sampler": "weighted"},
    "balanced": _UNTREATED | {"sampler": "balanced"},
    "balanced-weights": _UNTREATED | {"cost": "balanced"},
    "logistic": {"layers": False, "learner": "logistic"},
    "hoeffding": {"layers": False, "learner": "hoeffding"},
    "forest": {"layers": False, "learner": "forest"},
}
