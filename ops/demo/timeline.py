"""Drawing a story: a row for each send, grouped by key."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ...contracts.jsontext import printable
from .claims import Claim
from .story import Send, Story

_LABEL, _NOTE = 18, 19  # columns on each side of the bars

# A character and its style. The characters alone tell them apart, where there is no colour.
_READ = "▒", "cyan"
_WRITE = "█", "green"
_FAILED = "x", "red"
_WAITING = "·", "dim"
_UNRUN = "◆", "yellow"
_LEGEND = {
    "read": _READ,
    "write": _WRITE,
    "failed attempt": _FAILED,
    "waiting": _WAITING,
    "answered without running": _UNRUN,
}


def timeline(story: Story, width: int) -> Iterator[Text]:
    if not story.sends:
        return
    columns = width - _LABEL - _NOTE - 2
    seconds = max(send.attempts[-1].end if send.attempts else send.at for send in story.sends)
    scale = (columns - 1) / max(seconds, 1)
    pids = sorted({attempt.worker for send in story.sends for attempt in send.attempts})
    by_key: dict[str | None, list[Send]] = {}
    for send in story.sends:
        by_key.setdefault(send.result.key, []).append(send)
    yield Text(" " * (_LABEL + 1) + _axis(columns, scale), style="dim")
    for key in sorted(by_key, key=lambda key: (key is None, key)):
        sends = by_key[key]
        workers = sorted({pids.index(each.worker) + 1 for send in sends for each in send.attempts})
        where = f"  on worker {' and '.join(map(str, workers))}" if workers else ""
        yield Text.assemble((printable(key or "no key"), "bold"), (where, "dim"))
        for send in sends:
            label = Text(f"  {printable(send.result.tool)}")
            label.truncate(_LABEL, overflow="ellipsis", pad=True)
            yield Text(" ").join([label, _bars(send, columns, scale), _note(send)])
    yield Text()
    yield Text("  ").join(
        Text.assemble(mark, (f" {name}", "dim")) for name, mark in _LEGEND.items()
    )


def _axis(columns: int, scale: float) -> str:
    step = next((s for s in (0.5, 1, 2, 5, 10, 30) if s * scale >= 7), 60)
    axis, seconds = "", 0.0
    while (column := round(seconds * scale)) < columns:
        axis = axis.ljust(column) + f"╷{seconds:g} s"
        seconds += step
    return axis


def _bars(send: Send, columns: int, scale: float) -> Text:
    cells = [(" ", "")] * columns

    def fill(start: float, end: float, mark: tuple[str, str]) -> None:
        first = round(start * scale)
        for column in range(first, max(round(end * scale), first + 1)):
            cells[column] = mark

    if send.attempts:
        fill(send.at, send.attempts[-1].start, _WAITING)
    else:
        fill(send.at, send.at, _UNRUN)
    done = _READ if send.result.applied is None else _WRITE
    for attempt in send.attempts:
        fill(attempt.start, attempt.end, done if attempt.ok else _FAILED)
    return Text.assemble(*cells)


def _note(send: Send) -> Text:
    result = send.result
    if result.status == "dead":
        words = "dead letter"
    else:
        words = result.error.code if result.error else "ok"
    if send.by != "model":
        words = f"{'resent' if send.by == 'resend' else 'replayed'}: {words}"
    elif result.status == "ok" and len(send.attempts) > 1:
        words = f"ok on attempt {len(send.attempts)}"
    note = Text(printable(words), style="green" if result.status == "ok" else "red")
    note.truncate(_NOTE, overflow="ellipsis")
    return note


def verdicts(claims: list[Claim]) -> RenderableType:
    marks = {True: ("✓", "green"), False: ("✗", "bold red"), None: ("-", "dim")}
    table = Table.grid(padding=(0, 1))
    table.add_column()
    table.add_column(no_wrap=True, style="bold")
    for claim in claims:
        table.add_row(Text(*marks[claim.held]), claim.name, Text(printable(claim.evidence)))
    return table
