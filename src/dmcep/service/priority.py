"""How urgent each finding is, by its class and by the faults next to it on the same rail."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dmcep.core.config import suggestion
from dmcep.service.results import UNRECOGNISED, Alarm, Coverage, Finding
from dmcep.service.settings import PrioritySettings

_SAME_SLEEPER, _NEXT_SLEEPER = 0.5, 1.5
"""In pitches."""


def prioritized(
    findings: Sequence[Finding],
    rules: PrioritySettings,
    coverage: Sequence[Coverage],
    sound: Sequence[str] = (),
) -> list[Finding]:
    """`findings` are those of one run, with its unrecognised fasteners."""

    def is_cleared(each: Finding) -> bool:
        return each.rejected or each.reviewed_name in sound

    pitches_m = {x.rail: x.pitch_m or rules.pitch_m for x in coverage if x.has_fasteners}
    by_rail = defaultdict(list)
    for each in findings:
        seated = each.rail in pitches_m and each.reviewed_name not in rules.not_fasteners
        if seated and each.chainage_m is not None and not is_cleared(each):
            by_rail[each.rail].append(each)
    in_a_row = {
        each.id: count
        for rail, faults in by_rail.items()
        for count, cluster in _clusters(faults, pitches_m[rail])
        for each in cluster
    }

    def ranked(each: Finding) -> Finding:
        count = in_a_row.get(each.id, 0)
        own = rules.classes.get(each.reviewed_name, rules.default)
        priority = min([own, *(x.priority for x in rules.clusters if count >= x.in_a_row)])
        urgency = None if is_cleared(each) else priority
        return replace(each, priority=urgency, in_a_row=count or None)

    return [ranked(each) for each in findings]


def _clusters(faults: list[Finding], pitch_m: float) -> Iterator[tuple[int, list[Finding]]]:
    """Each run of neighbouring sleepers, with the number of those that have a known fault.

    An unrecognised fastener adds nothing to the count, but it may be faulty, so the run goes on.
    """
    cluster: list[Finding] = []
    sleepers: set[int] = set()
    number, last_m = 0, 0.0
    for each in sorted(faults, key=lambda each: each.chainage_m or 0):
        at_m = each.chainage_m or 0
        if cluster and at_m - last_m > _NEXT_SLEEPER * pitch_m:
            yield len(sleepers), cluster
            cluster, sleepers = [], set()
        if not cluster or at_m - last_m > _SAME_SLEEPER * pitch_m:
            number, last_m = number + 1, at_m
        cluster.append(each)
        if each.reviewed_name != UNRECOGNISED:
            sleepers.add(number)
    yield len(sleepers), cluster


def misnamed(rules: PrioritySettings, names: frozenset[str]) -> list[Alarm]:
    """A rule for a class that the model lacks would silently leave that class at the default."""
    examples = PrioritySettings()
    stated = [*rules.classes] * (rules.classes != examples.classes)
    stated += rules.not_fasteners * (rules.not_fasteners != examples.not_fasteners)
    unknown = [name for name in stated if names and name not in {*names, UNRECOGNISED}]
    return [
        Alarm(
            "priority",
            f"`priority` names {name!r}, which is no class of the model. "
            + (suggestion(name, names) or f"Its classes are: {', '.join(sorted(names))}."),
        )
        for name in unknown
    ]
