"""A gate's checks against a record, and their JSON, JUnit and Markdown forms."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any
from xml.etree import ElementTree

from dmcep.core.table import Table
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.worse import NO_OBJECTS, Check, accuracy_checks, passed_if
from dmcep.gate.baseline import Limits, Speed
from dmcep.gate.recorded import GraphRecord, losses_since

NEEDS_UPDATE = "Run the accepted bundle with --update."
_SHOWN = {"failed": "FAILED", "not judged": "not judged", "passed": "ok"}


@dataclass(frozen=True)
class GateResult:
    checks: Sequence[Check]
    backend: str
    variant: str | None
    device: str

    @property
    def passed(self) -> bool:
        return not any(each.failed for each in self.checks)

    @property
    def title(self) -> str:
        count = Counter(each.status for each in self.checks)
        outcome = "passed" if self.passed else f"FAILED {count['failed']} of"
        judged = f"{count['passed'] + count['failed']} checks"
        rest = f", with {count['not judged']} not judged" * bool(count["not judged"])
        where = self.backend + f" ({self.variant})" * bool(self.variant)
        return f"The gate {outcome} {judged}{rest}, on {where} ({self.device})"

    def table(self) -> Table:
        ordered = sorted(self.checks, key=lambda each: list(_SHOWN).index(each.status))
        rows = [(_SHOWN[each.status], each.name, each.detail) for each in ordered]
        return Table(self.title, ("result", "check", "baseline to now"), rows, (0, 1, 2))

    def to_json(self) -> dict[str, Any]:
        passed = {"passed": True, "failed": False, "not judged": None}
        checks = [asdict(each) | {"passed": passed[each.status]} for each in self.checks]
        return {"passed": self.passed, **vars(self), "checks": checks}

    def junit_xml(self) -> bytes:
        count, root = Counter(x.status for x in self.checks), ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(root, "testsuite", name=_printable(self.title))
        suite.set("tests", str(len(self.checks)))
        suite.set("failures", str(count["failed"]))
        suite.set("skipped", str(count["not judged"]))
        for each in self.checks:
            name, detail = _printable(each.name), _printable(each.detail)
            case = ElementTree.SubElement(suite, "testcase", classname="dmcep.gate", name=name)
            if each.failed:
                ElementTree.SubElement(case, "failure", message=detail)
            elif each.status == "not judged":
                ElementTree.SubElement(case, "skipped", message=f"not judged: {detail}")
            ElementTree.SubElement(case, "system-out").text = detail
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)

    def markdown(self) -> bytes:
        def text(cell: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$@#])", r"\\\1", _printable(cell))

        table = self.table()
        rows = [table.header, ["---"] * len(table.header), *table.rows]
        lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
        return "\n".join([f"## {text(table.title)}", "", *lines, ""]).encode()


def graph_checks(
    old: GraphRecord, new: Evaluation, size_mb: float, limits: Limits
) -> Iterator[Check]:
    lost = {f"class {name}" for name in old.classes if name not in new.classes}
    checks = accuracy_checks(losses_since(old, new), limits)
    yield from (each for each in checks if each.name not in lost)
    yield from (no_longer_judged(name, NO_OBJECTS) for name in sorted(lost))
    if not old.per_frame:
        detail = "the baseline has no per-frame results, so it also makes no allowance for chance"
        yield Check("false alarms", "not judged", f"{detail}. {NEEDS_UPDATE}")
    yield no_larger("graph size in MB", old.size_mb, size_mb, limits.cost)


def no_longer_judged(name: str, cause: str) -> Check:
    return Check(name, "failed", f"not judged, though the baseline judged it: {cause}")


def speed_checks(old: Speed, new: Speed, limits: Limits) -> Iterator[Check]:
    yield no_larger("network time / reference", old.network, new.network, limits.latency)
    yield no_larger("end-to-end time / reference", old.end_to_end, new.end_to_end, limits.latency)
    yield no_larger("p99 time / reference", old.p99, new.p99, limits.p99)


def no_larger(name: str, old: float, new: float, percent: float) -> Check:
    grown = 100 * (new / old - 1) if 0 < old < math.inf else math.nan
    detail = f"{old:.3f} to {new:.3f} ({grown:+.1f}%; limit +{percent:g}%)"
    return passed_if(name, grown <= percent, detail)


def _printable(text: str) -> str:
    """XML cannot hold control characters, and a table row cannot hold a line break."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
