"""What the two client libraries' adapters share: the user's options, and the wording of failures."""

import logging
import time

from stream_icll.errors import BrokerError, UserError
from stream_icll.settings import KafkaSettings

log = logging.getLogger(__name__)


def user_options(settings: KafkaSettings) -> dict[str, str]:
    """By their dotted names, which is how Kafka's own documentation spells them."""
    options = {}
    for option in settings.kafka_option:
        name, equals, value = option.partition("=")
        if not equals:
            # It may be a password, so it is not quoted.
            raise UserError("A --kafka-option has no '='; write KEY=VALUE")
        options[name.strip().replace("_", ".")] = value
    if fixed := options.keys() & {"enable.auto.commit", "acks"}:
        raise UserError(f"--kafka-option {min(fixed)} cannot be changed: the delivery guarantee rests on it")
    if options.pop("auto.offset.reset", None):
        log.warning("--kafka-option auto.offset.reset has no effect: the state says where to read from")
    return options


def is_incremental(options: dict[str, str]) -> bool:
    """Whether the group hands partitions over one by one, and not by revoking them all."""
    cooperative = "cooperative-sticky" in options.get("partition.assignment.strategy", "")
    return cooperative or options.get("group.protocol", "").lower() == "consumer"


def member_name() -> str:
    """The range assignor serves members in the order of their names, so the older keeps a lone partition."""
    return f"stream-icll-{time.time_ns() // 1_000_000}"


def unreachable(settings: KafkaSettings) -> str:
    return f"Cannot reach Kafka at {settings.bootstrap}; check --bootstrap, and any TLS or SASL options"


def not_authorized(topic: str) -> BrokerError:
    return BrokerError(f"Not authorized to describe topic {topic}; grant this user READ or WRITE on it")


def not_created(topic: str, cause: object) -> BrokerError:
    return BrokerError(f"Topic {topic} is missing and cannot be created ({cause})")


def not_accepted(topic: str, cause: object) -> BrokerError:
    return BrokerError(f"Kafka did not accept a message for {topic} ({cause})")


def displaced() -> UserError:
    """It is final, since joining again would displace the other process in turn, for ever."""
    return UserError("Another process has joined with the same group.instance.id; give each process its own")
