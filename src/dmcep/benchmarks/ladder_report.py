"""report.html for a compression run: one page that needs no other file."""

from html import escape
from typing import Any

from dmcep.benchmarks.tables import Table, class_table, degraded_table, ladder_summary, step_table

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #ddd; text-align: right }
.text { text-align: left }
"""


def ladder_html(ladder: dict[str, Any]) -> str:
    summary = "".join(f"<p>{escape(line)}</p>" for line in ladder_summary(ladder))
    tables = "".join(_table(make(ladder)) for make in (step_table, class_table, degraded_table))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>dmcep compression</title>'
        f"<style>{_STYLE}</style><h1>Accuracy lost, speed gained</h1>{summary}{tables}</html>"
    )


def _table(table: Table) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        kinds = [" class=text" * (index in table.text_columns) for index in range(len(cells))]
        pairs = zip(kinds, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{escape(cell)}</{tag}>' for kind, cell in pairs)}</tr>"

    body = row("th", table.header) + "".join(row("td", cells) for cells in table.rows)
    return f"<h2>{escape(table.title)}</h2><table>{body}</table>"
