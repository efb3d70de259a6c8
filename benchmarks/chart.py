"""The comparison as an SVG of bars. It has its own background, so it reads on any page."""

from html import escape

from .load import WORKS
from .report import OURS, figures

WIDTH, MARGIN, ROW = 980, 20, 22
BARS_AT, BAR, LIMITS_AT = 150, 260, 545
STYLE = """
svg { --page: #fff; --ink: #1f2328; --soft: #59636e; --ours: #0969da; --peer: #afb8c1 }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --ink: #f0f6fc; --soft: #9198a1; --ours: #4493f8; --peer: #59636e }
}
text { font: 12px system-ui, sans-serif; fill: var(--ink) }
line { stroke: var(--ink) }
.page { fill: var(--page) } .ours { fill: var(--ours) } .peer { fill: var(--peer) }
.soft { fill: var(--soft) } .head { font-size: 14px; font-weight: 600 }
"""


def text(x, y, words, kind=""):
    return f'<text x="{x:.0f}" y="{y}" class="{kind}">{escape(words)}</text>'


def row(y, name, entry, figure, longest):
    cuts = entry[figure]
    end, least, most = (BARS_AT + BAR * cuts[each] / longest for each in ("median", "min", "max"))
    shown = f"{cuts['median']:,.0f}"
    if figure != "rate":
        shown = f"{cuts['median']:.1f} (p99 {entry['p99_ms']['median']:.1f})"
    return [
        text(MARGIN, y, entry["title"]),
        f'<rect x="{BARS_AT}" y="{y - 12}" width="{end - BARS_AT:.1f}" height="16" '
        f'class="{"ours" if name in OURS else "peer"}"/>',
        f'<line x1="{least:.1f}" x2="{most:.1f}" y1="{y - 4}" y2="{y - 4}"/>',
        text(most + 6, y, shown),
        text(LIMITS_AT, y, entry["lacks"], "soft"),
    ]


def draw(found):
    parts, y = [text(LIMITS_AT, MARGIN + 12, "What is not guaranteed", "head")], MARGIN + 12
    for work, systems in found["works"].items():
        figure = figures(work)[0]
        unit = "calls a second" if figure == "rate" else "p50 in ms, shorter is better"
        parts.append(text(MARGIN, y, f"{WORKS[work].title}: {unit}", "head"))
        longest = max(entry[figure]["max"] for entry in systems.values())
        for name, entry in systems.items():
            y += ROW
            parts += row(y, name, entry, figure, longest)
        y += ROW + 14
    note = f"Bars are medians of {found['rounds']} rounds, and lines run from least to most."
    parts.append(text(MARGIN, y, f"{note} {found['machine']}.", "soft"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + MARGIN}">',
            "<title>toolrail beside other Python queues</title>",
            f"<style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="6" class="page"/>',
            *parts,
            "</svg>\n",
        ]
    )
