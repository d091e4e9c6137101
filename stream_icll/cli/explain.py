"""The `explain` command."""

from typing import TYPE_CHECKING

import click

from stream_icll.cli.options import command, json_option
from stream_icll.cli.output import print_json
from stream_icll.errors import UserError
from stream_icll.settings import ApiSettings, RemoteSettings, StateSettings

if TYPE_CHECKING:
    from stream_icll.state.lookup import Explanation

OUTCOMES = {
    "waiting": "no label yet",
    "fraud": "fraud",
    "legitimate": "legitimate",
    "matured": "no label came, so it counts as legitimate",
    "unknown": "will never be known",
    "declined": "the payment was stopped, so it gets no chargeback",
}


@command(state=StateSettings, remote=RemoteSettings, api=ApiSettings)
@click.argument("transaction_id", metavar="ID")
@json_option
def explain(
    transaction_id: str, as_json: bool, state: StateSettings, remote: RemoteSettings, api: ApiSettings
) -> None:
    """Say why a payment got its decision, and what became of it.

    It works for as long as --retention, whether or not a service is running.
    """
    import msgspec

    from stream_icll.state.lookup import NOT_STORED, look_up_stored
    from stream_icll.state.storage import open_existing
    from stream_icll.web.client import ApiClient

    found: Explanation | None
    if remote.api_url:
        found = ApiClient(remote.api_url, api.api_token).explain(transaction_id)
    else:
        with open_existing(state) as storage:
            found = look_up_stored(storage, transaction_id)
    if found is None:
        raise UserError(NOT_STORED)
    if as_json:
        return print_json(msgspec.to_builtins(found))
    told = "\n\nAn earlier payment had the same id:\n".join(map(_told, [found, *found.earlier[::-1]]))
    return click.echo(told)


def _told(found: "Explanation") -> str:
    lines = [("Transaction", found.id), ("Time", str(found.time))]
    if found.amount is not None:
        lines.append(("Amount", f"{found.amount:,.2f} {found.currency or ''}".rstrip()))
    lines.append(("Decision", f"{found.decision}, {_cause(found)}"))
    lines.append(("Score", f"{found.score:.3g}, from model version {found.model_version}"))
    lines += [("" if at else "Reasons", reason["text"]) for at, reason in enumerate(found.reasons)]
    if found.shadow_rules:
        lines.append(("In shadow", ", ".join(found.shadow_rules)))
    outcome = OUTCOMES[found.outcome]
    if found.outcome_time is not None:
        by_whom = f" by {found.outcome_source}" if found.outcome in ("fraud", "legitimate") else ""
        outcome += f"; said{by_whom} at {found.outcome_time}"
    if found.outcome_pending:
        outcome += "; not learned from yet"
    lines.append(("Outcome", outcome))
    return "\n".join(f"{name:<13}{text}" for name, text in lines)


def _cause(found: "Explanation") -> str:
    if found.rule:
        return f"by the rule {found.rule!r}"
    if found.holdout:
        return "as one of the would-be blocks that are held out to learn from"
    if found.alert:
        return "by its score"
    return "since the model was still warming up" if found.warming_up else "since its score raised no alert"
