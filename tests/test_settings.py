"""Settings check their own values, and keep their secrets."""

from dataclasses import dataclass, fields, replace
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from stream_icll.cli import cli
from stream_icll.errors import UserError
from stream_icll.settings import (
    GROUPS,
    METHODS,
    AlertSettings,
    FileSettings,
    KafkaSettings,
    ModelSettings,
    MonitorSettings,
    ReplaySettings,
    Roles,
    Settings,
    StateSettings,
    setting,
)

SECRETS = [
    (StateSettings, "hash_key", "hunter2"),
    (StateSettings, "state_url", "postgresql://user:hunter2@db/icll"),
    (KafkaSettings, "kafka_option", ("sasl.password=hunter2",)),
    (KafkaSettings, "schema_registry", "https://user:hunter2@registry"),
]


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        (Roles, "entity", "card"),
        (Roles, "time", ("day", 3)),
        (Roles, "time_unit", "weeks"),
        (Roles, "label", ("fraud",)),
        (FileSettings, "label_delay", 60.0),
        (FileSettings, "label_delay", (-1.0, 60.0)),
        (FileSettings, "label_delay", (60.0, 1.0)),
        (FileSettings, "label_delay", (1.0, nan)),
        (FileSettings, "label_delay", (1.0, 2.0, 3.0)),
        (FileSettings, "only_fraud_labels", "false"),
        (ReplaySettings, "speed", 0),
        (ModelSettings, "sampler", None),
        (ModelSettings, "layer1_sampler", "x"),
        (ModelSettings, "fraud_share", 0.6),
        (ModelSettings, "fraud_share", nan),
        (ModelSettings, "class_weight", inf),
        (ModelSettings, "window", 199),
        (ModelSettings, "window", 300.5),
        (ModelSettings, "seed", True),
        (ModelSettings, "maturity", -1.0),
        (ModelSettings, "maturity", "30d"),
        (ModelSettings, "retention", nan),
        (AlertSettings, "policy", "typo"),
        (AlertSettings, "threshold", "0.5"),
        (KafkaSettings, "partitions", 0),
        (StateSettings, "state_dir", "state"),
        (MonitorSettings, "log_format", "xml"),
    ],
)
def test_a_bad_value_is_refused_by_name(group, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be") as refusal:
        group(**{name: value})
    assert str(refusal.value).endswith(f"not {value!r}")


@pytest.mark.parametrize("group", GROUPS)
def test_every_setting_is_checked(group):
    for declared in fields(group):
        with pytest.raises(ValueError, match=f"^{declared.name} must be"):
            replace(group(), **{declared.name: object()})


@pytest.mark.parametrize(
    ("group", "name", "value"),
    [
        (FileSettings, "label_delay", (0, 0)),
        (ReplaySettings, "speed", None),
        (ModelSettings, "layer1_sampler", "smote"),
        (ModelSettings, "window", np.int64(200)),
        (ModelSettings, "layers", np.False_),
        (ModelSettings, "fraud_share", np.float32(0.5)),
        (ModelSettings, "maturity", 0),
        (AlertSettings, "budget", 1),
        (StateSettings, "state_dir", Path("state")),
    ],
)
def test_a_good_value_is_kept_as_it_is(group, name, value):
    assert getattr(group(**{name: value}), name) is value


def test_a_list_becomes_a_tuple():
    assert Roles(entity=["card", "merchant"]).entity == ("card", "merchant")


def test_open_bounds_exclude_their_ends():
    @dataclass(frozen=True, kw_only=True)
    class Open(Settings):
        """Its range excludes both ends."""

        share: float = setting(0.5, "", min=0, max=1, min_open=True, max_open=True)

    assert Open(share=0.999).share == 0.999
    for end in (0, 1):
        with pytest.raises(ValueError, match="share must be a finite number above 0 and below 1"):
            Open(share=end)


def test_every_compared_method_is_a_valid_model():
    for changes in METHODS.values():
        ModelSettings(**changes)


@pytest.mark.parametrize(("group", "name", "value"), SECRETS)
def test_a_secret_is_usable_but_never_printed(group, name, value):
    settings = group(**{name: value})
    assert getattr(settings, name) is value
    assert "hunter2" not in f"{settings} {settings!r}"


@pytest.mark.parametrize(("group", "name", "value"), SECRETS)
def test_a_refused_secret_is_not_quoted(group, name, value):
    wrong_type = value[0] if isinstance(value, tuple) else value.encode()
    with pytest.raises(ValueError, match=f"^{name} must be") as refusal:
        group(**{name: wrong_type})
    assert "hunter2" not in str(refusal.value)


def test_the_command_line_refuses_nan_before_it_reads_a_file():
    with pytest.raises(UserError, match="threshold must be a finite number"):
        CliRunner().invoke(cli, ["backtest", "absent.csv", "--threshold", "nan"], catch_exceptions=False)


def test_the_help_has_titles_for_sections_and_shows_no_secret():
    result = CliRunner().invoke(cli, ["serve", "--help"], env={"STREAM_ICLL_HASH_KEY": "hunter2"})
    assert "\nColumn roles:\n" in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("given", "needed"),
    [
        ("--threshold 0.5", "--policy threshold"),
        ("--policy threshold --beta 2", "--policy fbeta"),
        ("--budget 0.1", "--policy budget"),
        ("--holdout 0.1", "--block-above"),
        ("--focal-gamma 1", "--loss focal"),
        ("--cost none --class-weight 3", "--cost class"),
        ("--batch-size 50", "--sampler balanced"),
        ("--sampler none --fraud-share 0.1", "--sampler other than none"),
        ("--no-layers --layer1-cost none", "--layers"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(given, needed):
    error = CliRunner().invoke(cli, ["backtest", "none.csv", *given.split()]).exception
    assert f"{given.split()[-2]} has no effect without {needed}" in str(error)


def test_a_flag_may_override_the_policy_that_a_config_file_has_a_setting_for(tmp_path):
    (config := tmp_path / "c.toml").write_text('policy = "threshold"\nthreshold = 0.8')
    arguments = ["backtest", "none.csv", "--config", str(config), "--policy", "budget"]
    assert "Cannot read none.csv" in str(CliRunner().invoke(cli, arguments).exception)


@pytest.mark.parametrize("alias", [("amount",), ("a=b", "a=c"), ("a=b", "b=c"), ("amount=value",)])
def test_an_alias_that_cannot_be_followed_is_refused(alias):
    with pytest.raises(ValueError, match="alias"):
        Roles(amount="amount", alias=alias)
