"""The frame of every HTML report: one page that needs no other file."""

from collections.abc import Iterable, Sequence
from html import escape

from dmcep.core.table import Table

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2433; background: #fff; max-width: 68rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 .6rem; font-size: 1.2rem }
p { margin: .3rem 0 }
svg { max-width: 100%; height: auto }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #e2e5ea; text-align: right }
.text { text-align: left }
.cards { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: .6rem }
figure { margin: 0; max-width: 20.2rem }
figure img { width: 10rem; height: 10rem; object-fit: contain; background: #111; margin-right: 1px }
figcaption { font-size: 13px }
[hidden] { display: none !important }
"""


def page(title: str, body: Iterable[str]) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(title)}</h1>{''.join(body)}</html>"
    )


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraphs(*lines: str) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def cards(items: Iterable[str]) -> str:
    return f'<div class="cards">{"".join(items)}</div>'


def html_table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        kinds = [" class=text" * (index in table.text_columns) for index in range(len(cells))]
        pairs = zip(kinds, cells, strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{escape(cell)}</{tag}>' for kind, cell in pairs)}</tr>"

    body = row("th", table.header) + "".join(row("td", cells) for cells in table.rows)
    return f'{heading(table.title)}<div class="wide"><table>{body}</table></div>'
