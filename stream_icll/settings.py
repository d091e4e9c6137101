"""Every setting, declared once. The flags, the TOML file, the environment and the docs derive from these."""

from dataclasses import dataclass, field, fields
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from stream_icll.durations import DAY
from stream_icll.errors import UserError

Duration = Annotated[float, "duration"]
DurationRange = Annotated[tuple[float, float], "duration"]
Sampler = Literal["hard", "none", "under", "over", "both", "smote", "adasyn", "weighted", "balanced"]
Cost = Literal["class", "balanced", "amount", "none"]
Loss = Literal["log", "focal"]
LearnerName = Literal["trees", "logistic", "hoeffding", "forest"]


def setting(default: Any, help: str, metavar: str | None = None, **bounds: float) -> Any:
    """Declare a setting. `bounds` are click's: min, max, min_open and max_open."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "bounds": bounds})


def _check(settings: Any) -> None:
    """Hold the library's callers to what the command line enforces."""
    for each in fields(settings):
        value, bounds = getattr(settings, each.name), each.metadata["bounds"]
        if get_origin(each.type) is Literal and value not in get_args(each.type):
            raise ValueError(f"{each.name} must be one of {', '.join(get_args(each.type))}, not {value!r}")
        low, high = bounds.get("min", -inf), bounds.get("max", inf)
        if bounds and not (low <= value <= high and (value > low or not bounds.get("min_open"))):
            raise ValueError(f"{each.name} must lie between {low} and {high}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Column roles"""

    time: tuple[str, ...] = setting((), "When it happened. It may be split over columns.", "COL")
    time_unit: Literal["s", "ms", "h", "d"] | None = setting(None, "Unit of numeric times.")
    time_format: str | None = setting(
        None, "strptime format of text times, such as %d/%m/%Y %H:%M.", "FORMAT"
    )
    label: str | None = setting(None, "Whether it was a fraud.", "COL")
    fraud_value: str | None = setting(None, "The label value that means fraud.", "VALUE")
    amount: str | None = setting(None, "The money at stake.", "COL")
    id: str | None = setting(None, "What identifies a transaction.", "COL")
    entity: tuple[str, ...] = setting((), "A card, merchant or device to keep a history of.", "COL")
    ignore: tuple[str, ...] = setting((), "A column that must not become a feature.", "COL")

    @property
    def id_field(self) -> str:
        """In a message."""
        return self.id or "id"

    @property
    def time_fields(self) -> tuple[str, ...]:
        return self.time or ("time",)


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """Files and their labels"""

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
    keep: tuple[str, ...] = setting((), "Keep a column although it seems to give the label away.", "COL")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Model"""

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
        _check(self)
        if self.retention < self.maturity:
            raise UserError("--retention is shorter than --maturity; raise the one or lower the other")


@dataclass(frozen=True, kw_only=True)
class AlertSettings:
    """Alerts"""

    policy: Literal["fbeta", "threshold", "budget", "cost"] = setting("fbeta", "How scores become alerts.")
    beta: float = setting(1.0, "fbeta: how many times recall outweighs precision.", min=0, min_open=True)
    threshold: float = setting(0.5, "threshold: the lowest score that alerts.", min=0, max=1)
    budget: float = setting(0.005, "budget: the share of traffic that alerts.", min=0, max=1, min_open=True)
    review_cost: float = setting(5.0, "What reviewing one alert costs, in the amount's currency.", min=0)
    top_k: int = setting(100, "Entities that analysts can review a day, for a backtest's figures.", min=1)

    def check_roles(self, roles: Roles) -> None:
        if self.policy == "cost" and not roles.amount:
            raise UserError("--policy cost weighs each score by its amount; name that column with --amount")


@dataclass(frozen=True, kw_only=True)
class KafkaSettings:
    """Kafka"""

    bootstrap: str = setting("localhost:9092", "Brokers, separated by commas.", "HOST:PORT")
    kafka_option: tuple[str, ...] = setting((), "A setting for the Kafka client (TLS, SASL).", "KEY=VALUE")
    client: Literal["kafka-python", "confluent"] = setting("kafka-python", "The Kafka client library.")
    group: str = setting("stream-icll", "Consumer group.", "NAME")
    transactions_topic: str = setting("transactions", "Where transactions arrive.", "TOPIC")
    labels_topic: str = setting("labels", "Where labels arrive.", "TOPIC")
    scores_topic: str = setting("scores", "Where scores go.", "TOPIC")
    dead_letters_topic: str = setting("dead-letters", "Where unreadable messages go.", "TOPIC")
    drift_topic: str = setting("drift", "Where incidents go.", "TOPIC")
    partitions: int = setting(1, "Partitions of each topic that has to be created.", min=1)
    schema_registry: str | None = setting(None, "Schema registry for Avro and JSON Schema messages.", "URL")
    skip_lost_offsets: bool = setting(
        False, "Go on although unread records are gone, or the topic or cluster is another."
    )
    max_message_bytes: int = setting(65_536, "Larger messages are dead-lettered.", min=1)


@dataclass(frozen=True, kw_only=True)
class StateSettings:
    """State"""

    state_dir: Path | None = setting(None, "Directory for the model and the waiting transactions.", "DIR")
    state_url: str | None = setting(None, "PostgreSQL database that several workers share instead.", "URL")
    hash_key: str | None = setting(None, "Secret that entities are hashed with. Made and stored if left out.")

    def require_one(self) -> None:
        if bool(self.state_dir) == bool(self.state_url):
            raise UserError("Give either --state-dir DIR or --state-url postgresql://...")


@dataclass(frozen=True, kw_only=True)
class MonitorSettings:
    """Monitoring"""

    http: str | None = setting(
        None,
        "Address of the dashboard, metrics and probes, or off. If left out, 127.0.0.1:8080 or a free port.",
        "HOST:PORT",
    )
    log_format: Literal["text", "json"] = setting("text", "Form of the log on standard error.")


@dataclass(frozen=True, kw_only=True)
class ReplaySettings:
    """Pace"""

    speed: float | None = setting(None, "Times real time. Flat out if left out.", "N", min=0, min_open=True)
    seed: int = setting(0, "Seed of random label delays.", min=0)


GROUPS = (
    Roles,
    FileSettings,
    ReplaySettings,
    ModelSettings,
    AlertSettings,
    KafkaSettings,
    StateSettings,
    MonitorSettings,
)

# What `compare` runs, as changes to the model's settings.
_PLAIN = {"layers": False, "sampler": "none", "cost": "none"}
METHODS: dict[str, dict[str, Any]] = {
    "icll": {},
    "icll-smote": {"sampler": "smote", "layer1_sampler": "hard"},
    "icll-focal": {"loss": "focal", "cost": "none"},
    "icll-amount": {"cost": "amount", "layer1_cost": "class"},
    "flat": {"layers": False},
    "untreated": _PLAIN,
    **{
        name: _PLAIN | {"sampler": name}
        for name in ("under", "over", "both", "smote", "adasyn", "weighted", "balanced")
    },
    "balanced-weights": _PLAIN | {"cost": "balanced"},
    **{name: {"layers": False, "learner": name} for name in ("logistic", "hoeffding", "forest")},
}
