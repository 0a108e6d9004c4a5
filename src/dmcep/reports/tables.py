"""Figures as tables of text, for the terminal and for reports alike."""

from collections.abc import Callable, Iterator
from typing import Any

from dmcep.core.table import Table

_LEAST_OBJECTS = 300
"""With fewer, one point can be lost without a single object showing it."""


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


def step_table(search: dict[str, Any]) -> Table:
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
        for step in search["steps"]
    ]
    header = ("step", "mAP50", "mAP50-95", "ms", "speed", "MB", "GFLOP", "backend, or why undone")
    return Table("Compression steps, on val", header, rows, text_columns=(0, 7))


def frontier_table(search: dict[str, Any]) -> Table:
    rows = [
        (
            row["bundle"] + " (chosen)" * row["chosen"],
            "{}x{} {}".format(*row["input"], row["precision"].upper()),
            percent(row["map50_95"]),
            f"{0 - row['drop']:+.2f}",
            "~" * row["estimated"] + f"{row['speedup']:.1f}x",
            "~" * row["estimated"] + f"{row['fps']:.0f}",
            row["breach"] or "held",
        )
        for row in search["frontier"]
    ]
    header = ("bundle", "network", "mAP50-95", "change", "speed", "FPS", "budget")
    return Table("Finished bundles, on val. FPS is from pixels to boxes", header, rows, (0, 1, 6))


def class_table(classes: dict[str, Any], title: str) -> Table:
    judged = any("verdict" in each for each in classes.values())
    rows = [
        [name, str(x["objects"]), change(x["ap"]), change(x["recall"]), x.get("verdict", "")]
        for name, x in classes.items()
    ]
    header = ("class", "objects", "AP50-95", "recall", "budget" * judged)
    return Table(f"{title}, in points, with 95% intervals", header, rows, (0, 4))


def degraded_table(search: dict[str, Any]) -> Table:
    rows = []
    for name, each in search["result"]["degraded"].items():
        scores = percent(each["original"]), percent(each["compressed"])
        rows.append((name.replace("_", " "), *scores, change(each["drop"])))
    header = ("condition", "original", "compressed", "change")
    return Table("mAP50-95 on degraded frames", header, rows)


def compress_summary(search: dict[str, Any]) -> list[str]:
    result, budget = search["result"], search["budget"]["max_drop"]
    speed = f"{result['speedup']:.1f}x as fast as FP32: {result['latency_ms']:.2f} ms"
    where = f"{result['precision'].upper()} on {result['backend']} ({search['hardware']})"
    unseen = ""
    if result["split"] != "test":
        unseen = ", which also guided the search (there is no test split)"
    lines = [
        f"Estimated (~) by a cost model, since no engine can run here: {speed} in "
        f"{result['precision'].upper()}. Run `dmcep bench` on the target."
        if result["estimated"]
        else f"{speed} for the network alone, in {where}.",
        f"mAP50-95 {percent(result['original']['map50_95'])} to "
        f"{percent(result['compressed']['map50_95'])}, a change of {change(result['drop'], 2)} "
        f"points, on {result['compressed']['images']} {'synthetic ' * search['synthetic']}"
        f"{result['split']} frames{unseen}.",
        f"Of the original's {result['confident']} confident detections, "
        f"{result['confident_lost']} are lost.",
    ]
    if sum(step["kept"] for step in search["steps"]) == 1:
        lines.append("No step fitted the budget, so the bundle is the original, only folded.")
    if absent := [name for name, each in result["classes"].items() if not each["objects"]]:
        lines.append(f"Not judged, with no objects in {result['split']}: {', '.join(absent)}.")
    (chosen,) = (row for row in search["frontier"] if row["chosen"])
    if chosen["fps"] < (search["min_fps"] or 0):
        lines.append(
            f"TOO SLOW: the fastest bundle gives {chosen['fps']:.0f} FPS from pixels to boxes, and "
            f"--min-fps is {search['min_fps']:g}."
        )
    unsure = sum(each["verdict"].startswith("too few") for each in result["classes"].values())
    if result["breach"]:
        return [*lines, f"OVER BUDGET on {result['split']}: {result['breach']}."]
    if chosen["breach"]:
        return [*lines, f"OVER BUDGET on val: {chosen['breach']}."]
    objects = sum(each["objects"] for each in result["classes"].values())
    if objects < _LEAST_OBJECTS or result["drop"]["interval95"][1] > budget:
        verdict = (
            f"The estimate is within the budget of {budget:g}, but this split cannot prove it."
        )
    else:
        verdict = f"Within the budget of {budget:g} overall."
    caveat = f" {unsure} of {len(result['classes'])} classes have too few examples to tell."
    return [*lines, verdict + caveat * bool(unsure)]


def backend_label(model: dict[str, Any]) -> str:
    return model["backend"] + (f" ({model['variant']})" if model.get("variant") else "")


def bench_summary(figures: dict[str, Any]) -> Iterator[str]:
    """Whether each later model is worse than the first, and what was not judged."""
    if any(model.get("run_fps") for model in figures["models"]):
        yield "Bytes to findings is `run` on all cores, with its checks and each defect's pictures."
    yield "End to end starts from full-size arrays, after decoding."
    yield ", ".join(f"{name} {each}" for name, each in figures["versions"].items())
    first, *others = figures["models"]
    for model in others:
        name, against = model["model"], model["against_first"]
        if not against:
            yield f"{name} is not judged: its classes are not those of {first['model']}."
        elif "checks" in against:  # The results of 0.3.0 have none.
            yield f"{name} is {'WORSE' if against['worse'] else 'no worse'} than {first['model']}."
            for each in against["checks"]:
                if each["status"] != "passed":
                    yield "- {status}: {name}: {detail}".format(**each)


def bench_table(figures: dict[str, Any]) -> Table:
    models, first = figures["models"], figures["models"][0]
    rows: list[tuple[str, ...]] = []

    def add(label: str, cell: Callable[[dict[str, Any]], str]) -> None:
        rows.append((label, *map(cell, models)))

    if any(model.get("run_fps") for model in models):  # The results of 0.3.0 have none.
        add("camera's bytes to findings, FPS", lambda model: _rate(model, first, "run_fps"))
    add("backend", backend_label)
    add("mAP50", lambda model: percent(model["map50"]))
    add("mAP50-95", lambda model: percent(model["map50_95"]))
    add("change, 95% interval", lambda x: change((x["against_first"] or {}).get("map50_95")))
    for stage in first["stages"]:
        times = (
            "{p50_ms:.2f} / {p95_ms:.2f} / {p99_ms:.2f}".format(**x["stages"][stage])
            for x in models
        )
        rows.append((f"{stage.replace('_', ' ')}, ms: p50 / p95 / p99", *times))
    for label, key in (
        ("network", "network_fps"),
        ("end to end", "end_to_end_fps"),
        ("from files, overlapped", "from_files_fps"),
    ):
        rows.append((f"{label}, FPS", *(_rate(model, first, key) for model in models)))
    advance = f"{figures['metres_per_frame']:g} m a frame"
    add(f"top speed at {advance}, km/h", lambda model: f"{model['top_speed_kmh']:.0f}")
    if first["joules_per_frame"]:
        add("joules per frame", lambda model: f"{model['joules_per_frame']:.3f}")
    add("most frames in one call", lambda model: str(model["frames_per_call"]))
    add(
        f"network FPS at batch {' / '.join(first['batch_fps'])}",
        lambda model: " / ".join(f"{fps:.0f}" for fps in model["batch_fps"].values()),
    )
    add("start-up, s", lambda model: f"{model['start_up_s']:.2f}")
    add("peak memory, MB", lambda x: f"{x['peak_memory_mb']:.0f}" if x["peak_memory_mb"] else "-")
    frames = "{}x{} ".format(*figures["frame_size"]) + "synthetic " * figures["synthetic"]
    title = f"{figures['hardware']}: {frames}{figures['split']} frames"
    return Table(title, ("", *(model["model"] for model in models)), rows)


def _rate(model: dict[str, Any], first: dict[str, Any], key: str) -> str:
    if not (fps := model.get(key)):
        return "-"
    return f"{fps:.0f} ({fps / first[key]:.1f}x)" if first.get(key) else f"{fps:.0f}"


def confusion_table(title: str, figures: dict[str, Any]) -> Table:
    names = [f"{number} {name}" for number, name in enumerate(figures["classes"])]
    header = ("labelled \\ reported", *map(str, range(len(names))), "nothing")
    rows = [
        (name, *(str(count or "·") for count in counts))
        for name, counts in zip([*names, "nothing"], figures["confusion"], strict=True)
    ]
    return Table(title, header, rows)


def module_table(profiles: dict[str, dict[str, Any]]) -> Table:
    header = (
        "module",
        *(f"{k}, {x['precision'].upper()} on {x['backend']}" for k, x in profiles.items()),
    )
    times = [profile["modules_ms"] for profile in profiles.values()]
    rows = [
        (module, *(f"{x[module]:.2f} ms ({x[module] / sum(x.values()):.0%})" for x in times))
        for module in times[0]
    ]
    return Table("Time by module, under the profiler", header, rows)
