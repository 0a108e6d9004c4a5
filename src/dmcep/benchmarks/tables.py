"""Figures as tables of text, for the terminal and for reports alike."""

from dataclasses import dataclass
from typing import Any

_LEAST_OBJECTS = 300
"""With fewer, one point can be lost without a single object showing it."""


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    text_columns: tuple[int, ...] = (0,)
    """These align left, and the numbers right."""


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def change(drop: dict[str, Any] | None, digits: int = 1) -> str:
    """A loss as a signed change, with its interval."""
    if drop is None:
        return "-"
    low, high = drop["interval95"]
    return "{:+.{d}f} ({:+.{d}f} to {:+.{d}f})".format(
        0 - drop["points"], 0 - high, 0 - low, d=digits
    )


def evaluation_table(figures: dict[str, Any], title: str) -> Table:
    keys = ("precision", "recall", "f1", "map50", "map50_95")
    total = sum(each["objects"] for each in figures["classes"].values())
    rows = [
        (name, str(each.get("objects", total)), *(percent(each[key]) for key in keys))
        for name, each in [*figures["classes"].items(), ("all", figures)]
    ]
    return Table(title, ("class", "objects", "P", "R", "F1", "mAP50", "mAP50-95"), rows)


def step_table(ladder: dict[str, Any]) -> Table:
    rows = [
        (
            f"{step['step']}: {step['detail']}",
            percent(step["map50"]),
            percent(step["map50_95"]),
            "~" * step["estimated"] + f"{step['latency_ms']:.2f}",
            "~" * step["estimated"] + f"{step['speedup']:.1f}x",
            f"{step['size_mb']:.1f}",
            f"{step['gflops']:.2f}",
            step["backend"] if step["kept"] else f"undone: {step['reason']}",
        )
        for step in ladder["steps"]
    ]
    header = ("step", "mAP50", "mAP50-95", "ms", "speed", "MB", "GFLOP", "backend, or why undone")
    return Table("The ladder, on val", header, rows, text_columns=(0, 7))


def class_table(ladder: dict[str, Any]) -> Table:
    result = ladder["result"]
    rows = [
        (name, str(each["objects"]), change(each["ap"]), change(each["recall"]), each["verdict"])
        for name, each in result["classes"].items()
    ]
    title = f"Change by class on {result['split']}, in points, with 95% intervals"
    return Table(title, ("class", "objects", "AP50-95", "recall", "budget"), rows, (0, 4))


def degraded_table(ladder: dict[str, Any]) -> Table:
    rows = [
        (
            name.replace("_", " "),
            percent(x["original"]),
            percent(x["compressed"]),
            change(x["drop"]),
        )
        for name, x in ladder["result"]["degraded"].items()
    ]
    header = ("condition", "original", "compressed", "change")
    return Table("mAP50-95 on degraded frames", header, rows)


def ladder_summary(ladder: dict[str, Any]) -> list[str]:
    result, budget = ladder["result"], ladder["budget"]["max_drop"]
    speed = f"{result['speedup']:.1f}x as fast as FP32: {result['latency_ms']:.2f} ms"
    where = f"{result['precision'].upper()} on {result['backend']} ({ladder['hardware']})"
    unseen = (
        ""
        if result["split"] == "test"
        else ", which also guided the search (there is no test split)"
    )
    lines = [
        f"Estimated (~) by a cost model, since no engine can run here: {speed} in "
        f"{result['precision'].upper()}. Run `dmcep bench` on the target."
        if result["estimated"]
        else f"{speed} for the network alone, in {where}.",
        f"mAP50-95 {percent(result['original']['map50_95'])} to "
        f"{percent(result['compressed']['map50_95'])}, a change of {change(result['drop'], 2)} "
        f"points, on {result['compressed']['images']} {'synthetic ' * ladder['synthetic']}"
        f"{result['split']} frames{unseen}.",
        f"Of the original's {result['confident']} confident detections, "
        f"{result['confident_lost']} are lost.",
    ]
    if sum(step["kept"] for step in ladder["steps"]) == 1:
        lines.append("No step fitted the budget, so the bundle is the original, only folded.")
    unsure = sum(each["verdict"].startswith("too few") for each in result["classes"].values())
    if result["breach"]:
        return [*lines, f"OVER BUDGET on {result['split']}: {result['breach']}."]
    objects = sum(each["objects"] for each in result["classes"].values())
    if objects < _LEAST_OBJECTS or result["drop"]["interval95"][1] > budget:
        verdict = (
            f"The estimate is within the budget of {budget:g}, but this split cannot prove it."
        )
    else:
        verdict = f"Within the budget of {budget:g} overall."
    caveat = f" {unsure} of {len(result['classes'])} classes have too few examples to tell."
    return [*lines, verdict + caveat * bool(unsure)]


def bench_table(figures: dict[str, Any]) -> Table:
    models = figures["models"]
    rows = [
        ("backend", *(model["backend"] for model in models)),
        ("mAP50", *(percent(model["map50"]) for model in models)),
        ("mAP50-95", *(percent(model["map50_95"]) for model in models)),
    ]
    for stage in models[0]["stages"]:
        times = (f"{model['stages'][stage]['p50_ms']:.2f}" for model in models)
        rows.append((f"{stage.replace('_', ' ')}, ms", *times))
    for label, key in ("network", "network_fps"), ("end to end", "end_to_end_fps"):
        rates = (f"{model[key]:.0f} ({model[key] / models[0][key]:.1f}x)" for model in models)
        rows.append((f"{label}, FPS", *rates))
    frames = "{}x{} ".format(*figures["frame_size"]) + "synthetic " * figures["synthetic"]
    return Table(f"{frames}{figures['split']} frames", ("", *(x["model"] for x in models)), rows)
