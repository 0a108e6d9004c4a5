"""A gate's checks, and their JUnit and Markdown forms."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from dmcep.benchmarks.baseline import Limits, Record, Speed
from dmcep.benchmarks.evaluate import Scores
from dmcep.core.table import Table

_ABSENT = Scores(*[math.nan] * 5)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdict:
    name: str
    passed: bool
    detail: str


def accuracy_verdicts(old: Record, new: Record, limits: Limits) -> Iterator[Verdict]:
    yield _held("mAP50-95", old.overall.map50_95, new.overall.map50_95, limits.map50_95)
    yield _held("mAP50", old.overall.map50, new.overall.map50, limits.map50)
    for name in old.classes | new.classes:
        before, after = (record.classes.get(name, _ABSENT) for record in (old, new))
        yield _held(f"AP of {name}", before.map50_95, after.map50_95, limits.class_ap)
        yield _held(f"recall of {name}", before.recall, after.recall, limits.class_recall)


def cost_verdicts(old: Record, new: Record, limits: Limits) -> Iterator[Verdict]:
    yield _no_larger("GFLOP", old.gflops, new.gflops, limits.cost)
    yield _no_larger("graph size in MB", old.size_mb, new.size_mb, limits.cost)


def speed_verdicts(old: Speed, new: Speed, limits: Limits) -> Iterator[Verdict]:
    yield _no_larger("network time / reference", old.network, new.network, limits.latency)
    yield _no_larger("end-to-end time / reference", old.end_to_end, new.end_to_end, limits.latency)
    yield _no_larger("p99 time / reference", old.p99, new.p99, limits.p99)


def verdict_table(title: str, verdicts: Sequence[Verdict]) -> Table:
    ordered = sorted(verdicts, key=lambda each: each.passed)
    rows = [("ok" if x.passed else "FAILED", x.name, x.detail) for x in ordered]
    return Table(title, ("result", "check", "baseline to now"), rows, text_columns=(0, 1, 2))


def junit_xml(title: str, verdicts: Sequence[Verdict]) -> bytes:
    failures = sum(not each.passed for each in verdicts)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name=_printable(title), tests=str(len(verdicts)), failures=str(failures)
    )
    for each in verdicts:
        name, detail = _printable(each.name), _printable(each.detail)
        case = ElementTree.SubElement(suite, "testcase", classname="dmcep.gate", name=name)
        ElementTree.SubElement(case, "system-out").text = detail
        if not each.passed:
            ElementTree.SubElement(case, "failure", message=detail)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def markdown(table: Table) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$@#])", r"\\\1", _printable(cell))

    rows = [table.header, ["---"] * len(table.header), *table.rows]
    lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
    return "\n".join([f"## {text(table.title)}", "", *lines, ""])


def _held(name: str, old: float, new: float, points: float) -> Verdict:
    lost = 100 * (old - new)
    detail = f"{100 * old:.2f} to {100 * new:.2f} ({0 - lost:+.2f}; limit -{points:g} points)"
    return Verdict(name, math.isfinite(lost) and lost <= points + _ROUNDING, detail)


def _no_larger(name: str, old: float, new: float, percent: float) -> Verdict:
    grown = 100 * (new / old - 1) if 0 < old < math.inf else math.nan
    detail = f"{old:.3f} to {new:.3f} ({grown:+.1f}%; limit +{percent:g}%)"
    return Verdict(name, grown <= percent, detail)


def _printable(text: str) -> str:
    """XML cannot hold control characters, and a table row cannot hold a line break."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
