"""Draws the headline rows as an SVG: a small bar chart for each, in its own unit."""

from html import escape

from .report import Results, number

COLUMNS, PANEL_WIDTH, MARGIN = 3, 300, 20
LABEL_WIDTH, BAR_WIDTH, BAR_STEP, TITLE_HEIGHT = 112, 126, 19, 42
STYLE = """text { font: 12px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #24292f }
.heading { font-size: 16px; font-weight: 600 } .title { font-size: 13px; font-weight: 600 }
.note { font-size: 11px; fill: #656d76 } .label { text-anchor: end }
.ours { fill: #0969da } .peer { fill: #afb8c1 }"""


def write(x, y, style, words):
    return f'<text x="{x:.0f}" y="{y}" class="{style}">{escape(words)}</text>'


def bars(row, samples):
    """Best first."""
    medians = [(entry, row.metric.median(samples[entry.label]))
               for entry in row.entries if entry.charted and entry.label in samples]
    return sorted(medians, key=lambda bar: bar[1], reverse=row.metric.more_is_better)


def panel(x, y, row, medians):
    better = "longer" if row.metric.more_is_better else "shorter"
    yield write(x, y + 14, "title", row.title)
    yield write(x, y + 30, "note", f"{row.id} · {row.metric.unit} · {better} is better")
    longest = max(value for _, value in medians)
    for place, (entry, value) in enumerate(medians):
        left, top = x + LABEL_WIDTH, y + TITLE_HEIGHT + place * BAR_STEP
        width = max(1, BAR_WIDTH * value / longest)
        style = "ours" if entry.contender == "missive" else "peer"
        yield write(left - 8, top + 11, "label", entry.label)
        yield f'<rect x="{left}" y="{top}" width="{width:.1f}" height="14" rx="2" class="{style}"/>'
        yield write(left + width + 6, top + 11, "value", number(value))


def svg(results: Results, hardware: str) -> str:
    charted = [(row, bars(row, samples)) for row, samples in results if row.charted]
    shapes, y = [], MARGIN
    for heading, is_remote in ("In one process", False), ("Between two processes, over TCP", True):
        panels = [(row, medians) for row, medians in charted
                  if medians and bool(row.pairs) == is_remote]
        if panels:
            shapes.append(write(MARGIN, y + 14, "heading", heading))
            y += 30
        for first in range(0, len(panels), COLUMNS):
            line = panels[first:first + COLUMNS]
            for column, (row, medians) in enumerate(line):
                shapes += panel(MARGIN + column * PANEL_WIDTH, y, row, medians)
            y += TITLE_HEIGHT + BAR_STEP * max(len(medians) for _, medians in line) + 16
    shapes.append(write(MARGIN, y + 8, "note", hardware))
    width, height = 2 * MARGIN + COLUMNS * PANEL_WIDTH, y + 8 + MARGIN
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img">',
        f"<title>missive beside its peers</title><style>{STYLE}</style>",
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>', *shapes, "</svg>\n"])
