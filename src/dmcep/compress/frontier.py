"""Several finished models from one search, from one that loses nothing to the fastest."""

from collections.abc import Callable
from dataclasses import dataclass

from dmcep.compress.passes.base import Step
from dmcep.compress.search import PassRunner
from dmcep.compress.stages import Stage

_APART = 1.15
"""Two models are worth finishing only if their speeds differ by this factor."""
_LOSSLESS_POINTS = 0.1
_USUAL_SHARE, _SMALLEST_SHARE = 0.65, 0.3
_MOST_EXTRA_ROUNDS = 3


@dataclass(frozen=True)
class Point:
    step: Step
    fps: float
    """From a camera's pixels to boxes."""


def finished_models(
    runner: PassRunner,
    stages: list[Stage],
    extra_round: Callable[[float], Stage],
    count: int,
    min_fps: float | None,
    int8_alone: Stage | None = None,
) -> list[Step]:
    """The fastest model in budget comes first. The last of `stages` finishes each model.

    `extra_round` prunes to a share of a model's time, whatever that costs in accuracy.
    `int8_alone` finishes the original first, since pruning may spend the time that INT8 needs.
    """
    *pruning, finishing = stages
    unpruned = [runner.finish(runner.steps[0], int8_alone)] if int8_alone else []
    best = runner.search(pruning, finishing, others=min(count - 1, 2))
    finished = [max([*unpruned, runner.finish(best, finishing)], key=lambda x: x.metrics.speedup)]

    def share_needed() -> float | None:
        """Of the fastest model's time, if that is too slow. The host's time does not shrink."""
        fastest = max(finished, key=lambda step: step.metrics.speedup)
        ms = runner.cache.remember(f"pixels {fastest.key}", lambda: pixels_ms(runner, [fastest])[0])
        excess_ms = ms - 1000 / min_fps if min_fps else 0
        return 0.9 - excess_ms / fastest.metrics.latency_ms if excess_ms > 0 else None

    fastest = max([best, *runner.tuned], key=lambda step: step.metrics.speedup)
    if (count > 1 or min_fps) and fastest.metrics.speedup >= _APART * best.metrics.speedup:
        finished.append(runner.finish(fastest, finishing))
    for step in _gentler(best):
        if len(finished) < count and runner.can_finish_another:
            finished.append(runner.finish(step, finishing))
    for _ in range(_MOST_EXTRA_ROUNDS):
        needed = share_needed() if min_fps else None
        has_faster = fastest.metrics.speedup >= _APART * best.metrics.speedup
        if needed is None and (min_fps or has_faster or len(finished) >= count):
            break
        share = _USUAL_SHARE if needed is None else max(needed, _SMALLEST_SHARE)
        if (faster := runner.run_stage(extra_round(share), fastest)) is fastest:
            break
        finished.append(runner.finish(fastest := faster, finishing))
    return finished


def _gentler(best: Step) -> list[Step]:
    """The fastest step that loses nothing, and then the fine-tuned ones, each well apart."""
    steps = [step for step in best.lineage[::-1] if not step.metrics.breach]
    lossless = [step for step in steps if step.metrics.drop <= _LOSSLESS_POINTS][:1]
    chosen = [best]
    for step in *lossless, *(step for step in steps if step.result.training_steps):
        ratios = (step.metrics.speedup / other.metrics.speedup for other in chosen)
        if all(max(ratio, 1 / ratio) >= _APART for ratio in ratios):
            chosen.append(step)
    return chosen[1:]


def pixels_ms(runner: PassRunner, steps: list[Step]) -> list[float]:
    return runner.measurer.pixels_to_boxes_ms(
        [(step.model, runner.exported(step)) for step in steps]
    )


def frontier(
    runner: PassRunner, steps: list[Step], min_fps: float | None
) -> tuple[list[Point], Point]:
    """The models that no other beats, slowest first, and the one to ship."""
    steps = list(dict.fromkeys(steps))
    points = [
        Point(step, 1000 / ms) for step, ms in zip(steps, pixels_ms(runner, steps), strict=True)
    ]
    if not min_fps:
        held = [point for point in points if not point.step.metrics.breach] or points[:1]
        chosen = max(held, key=lambda point: point.step.metrics.speedup)
    elif enough := [point for point in points if point.fps >= min_fps]:
        chosen = min(enough, key=lambda x: (bool(x.step.metrics.breach), x.step.metrics.drop))
    else:
        chosen = max(points, key=lambda point: point.fps)

    def beaten(point: Point) -> bool:
        drop = point.step.metrics.drop
        return any(x.fps > point.fps and x.step.metrics.drop <= drop for x in points)

    kept = [point for point in points if point is chosen or not beaten(point)]
    return sorted(kept, key=lambda point: point.fps), chosen
