"""`toolrail eval`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import ValidationError
from rich.progress import track

from ....infra.errors import ToolrailError
from ..terminal import JsonFlag, err, print_json, print_table, say, tell

if TYPE_CHECKING:
    from ...measure.scores import Report, Score


def evaluate(
    file: Annotated[Path, typer.Argument(help="JSON Lines, with one case a line.")],
    model: Annotated[str, typer.Option(help="PROVIDER:NAME, as for `toolrail chat`.")],
    minimums: Annotated[
        list[str] | None,
        typer.Option("--min", metavar="MEASURE=SHARE", help="Such as selection=0.9. Repeatable."),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="A saved --json report, which no measure may fall below.")
    ] = None,
    seconds: Annotated[
        int, typer.Option(min=1, max=86_400, help="How long the model may take for one case.")
    ] = 300,
    json: JsonFlag = False,
) -> None:
    """Score a model on labelled requests. No tool runs. Exit with 1 if a measure falls short."""
    from ....producers import Provider
    from ...measure import evaluation
    from ...measure.cases import read_cases

    # Every mistake in the command is found before the first token is paid for.
    least = dict(map(_minimum, minimums or ()))
    before = _baseline(baseline) if baseline else None
    cases = read_cases(_read(file))
    scored = Provider(model)
    shown = track(cases, "Cases", console=err, transient=True) if err.is_terminal else cases
    report = asyncio.run(evaluation.evaluate(shown, scored, name=model, seconds=seconds))
    if json:
        print_json(report)
    else:
        _print(report)
    if before and before.cases != report.cases:
        tell(f"The baseline has {before.cases} cases, and this file has {report.cases}.")
    if shortfalls := list(report.shortfalls(least, before)):
        tell("\n".join(shortfalls))
        raise typer.Exit(1)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ToolrailError(f"Can't read {path}: {error.strerror}.") from None


def _minimum(text: str) -> tuple[str, float]:
    from ...measure.scores import MEASURES

    measure, _, number = text.partition("=")
    try:
        share = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    except ValueError:
        share = -1
    if measure not in MEASURES or not 0 <= share <= 1:
        raise ToolrailError(
            f"--min {text!r} is no threshold. Write it like selection=0.9 or selection=90%. "
            f"The measures are {', '.join(MEASURES)}."
        )
    return measure, share


def _baseline(path: Path) -> "Report":
    from ...measure.scores import Report

    try:
        return Report.model_validate_json(_read(path).decode("utf-8-sig"))
    except (ValidationError, UnicodeDecodeError):
        raise ToolrailError(
            f"{path} is no report. Save one, as UTF-8, from `toolrail eval --json`."
        ) from None


def _print(report: "Report") -> None:
    labels = f", labelled by: {', '.join(report.labelled_by)}" if report.labelled_by else ""
    say(f"{report.model} on {report.cases:,} case{'s' * (report.cases != 1)}{labels}\n")
    rows = []
    for name, score in report.measures.items():
        rows.append(_row(name, score))
        if name == "chains":
            rows += [_row(f"  of {n} calls", s) for n, s in report.chains_by_length.items()]
    print_table(("measure", "passed", "share"), rows)
    if report.misses:
        say("")
        print_table(
            ("case", "missed", "why"), ((m.case, m.measure, m.reason) for m in report.misses)
        )


def _row(name: str, score: "Score") -> tuple[str, str, str]:
    return name, str(score), "-" if score.share is None else f"{score.share:.1%}"
