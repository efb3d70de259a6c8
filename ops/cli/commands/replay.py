"""`toolrail dlq replay`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....infra.errors import ToolrailError
from ...filters import LetterFilter
from ..options import By, filtered_by
from ..progress import progress
from ..terminal import JsonFlag, confirm, print_json, say, tell
from ..using import with_admin

if TYPE_CHECKING:
    from ...admin.replay import Replay


def _flag(name: str, help: str) -> object:
    return typer.Option(*name.split(), help=help)


def _per_second(text: str) -> float:
    from ....tools import Limit

    try:
        interval = Limit("-", rate=text if "/" in text else f"{text}/s").interval_seconds
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no rate. Write 10, 10/s or 600/min.") from None
    return 1 / (interval or 1)


@filtered_by(LetterFilter)
def replay(
    where: dict[str, Any],
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="One letter, not all that match.")
    ] = None,
    include_unknown: Annotated[
        bool, _flag("--include-unknown", "Also writes that may have applied.")
    ] = False,
    include_overtaken: Annotated[
        bool, _flag("--include-overtaken", "Also writes that a later one overtook or redid.")
    ] = False,
    ignore_deadline: Annotated[
        bool, _flag("--ignore-deadline", "Also calls past their deadline.")
    ] = False,
    arguments: Annotated[
        str | None, typer.Option(help="With an ID: new arguments, as JSON.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(parser=_per_second, metavar="N/s", help="At most so many.")
    ] = None,
    dry_run: Annotated[bool, _flag("--dry-run", "Only show what would be done.")] = False,
    yes: Annotated[bool, _flag("--yes -y", "Don't ask.")] = False,
    by: By = None,
    json: JsonFlag = False,
) -> None:
    """Run dead letters again, in their order on each key. It leaves those that are unsafe."""
    from ...admin.replay import Replay

    options: dict[str, Any] = {"by": by, **where}
    options |= {"include_unknown": include_unknown, "ignore_deadline": ignore_deadline}
    options |= {"include_overtaken": include_overtaken}
    if id is None:
        if arguments is not None:
            raise ToolrailError("--arguments is for one letter. Give its id.")
        report = _replay_all(options, rate, dry_run=dry_run, yes=yes)
    elif where.keys() - {"toolset", "tenant"}:
        raise ToolrailError("Give an id or filters, not both.")
    elif arguments is not None and arguments.strip() in ("", "null"):
        raise ToolrailError("--arguments is empty. Give a JSON object, or leave the option out.")
    else:
        if not (dry_run or yes):
            confirm(f"Replay {id!r}?", "replay", "replayed")
        with_admin(
            lambda admin: admin.replay_one(id, arguments=arguments, dry_run=dry_run, **options)
        )
        report = Replay(replayed=1)
    if json:
        print_json(report)
    else:
        say(_told(report, "Would replay" if dry_run else "Replayed"))


def _replay_all(
    options: dict[str, Any], rate: float | None, *, dry_run: bool, yes: bool
) -> "Replay":
    seen_at = datetime.now(UTC)
    plan = with_admin(lambda admin: admin.replay(dry_run=True, **options))
    if dry_run or not plan.replayed:
        return plan
    if not yes:
        tell(_told(plan, "Would replay"))
        confirm("Go on?", "replay", "replayed")
        until = min(seen_at, options.get("until", seen_at))  # only what was shown
        options = options | {"until": until}
    with progress("letters", plan.replayed, "have been replayed") as show:
        return with_admin(
            lambda admin: admin.replay(rate=rate, on_progress=lambda r: show(r.replayed), **options)
        )


def _told(report: "Replay", verb: str) -> str:
    lines = [f"{verb} {report.replayed:,}."]
    keys = ", ".join(map(repr, report.overtaken_keys))
    insist = "(discard them, or see --include-overtaken)"
    left = {
        "past their deadline (see --ignore-deadline)": report.skipped_expired,
        "that may have applied (resolve them, or see --include-unknown)": report.skipped_unknown,
        "whose version no live worker has (start one, or resolve them)": report.skipped_retired,
        "that an operator cancelled or denied (resolve them)": report.skipped_cancelled,
        f"that the caller has since redone under another id {insist}": report.skipped_redone,
        f"that a later write has overtaken, on keys like {keys} {insist}": report.skipped_overtaken,
    }
    lines += (f"Left open: {count:,} {why}." for why, count in left.items() if count)
    if included := report.overtaken - report.skipped_overtaken:
        lines.append(f"{included:,} of the replays come after later writes, on keys like {keys}.")
    return "\n".join(lines)
