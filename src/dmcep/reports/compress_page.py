"""report.html for a compression run."""

from typing import Any

from dmcep.reports import plots, tables
from dmcep.reports.chart import Chart
from dmcep.reports.page import render
from dmcep.reports.plots import Contender


def compress_html(search: dict[str, Any]) -> str:
    result, chart = search["result"], step_chart(search)
    curves = plots.pr_curves({name: result[name] for name in ("original", "compressed")})
    values = {"search": search, "result": result, "chart": chart, "curves": curves}
    return render("compress.html", tables=tables, frontier=frontier_chart(search), **values)


def frontier_chart(search: dict[str, Any]) -> Chart:
    original, rows = search["steps"][0], search["frontier"]
    # The original is not timed from pixels. It has the same host time as a bundle of its size.
    host_ms = max(1000 / rows[0]["fps"] - rows[0]["latency_ms"], 0)
    contenders = [
        Contender("original", 1000 / (original["latency_ms"] + host_ms), original["map50_95"]),
        *(
            Contender(x["bundle"] + " (chosen)" * x["chosen"], x["fps"], x["map50_95"])
            for x in rows
        ),
    ]
    return _chart(search, "Finished bundles", contenders, "from pixels to boxes")


def step_chart(search: dict[str, Any]) -> Chart:
    """Each step was timed interleaved with the original, so its place comes from that ratio."""
    steps = search["steps"]
    contenders = [
        Contender(
            f"{step['step']} {step['speedup']:.1f}x" if number else "original",
            1000 / steps[0]["latency_ms"] * step["speedup"],
            step["map50_95"],
            step["kept"] and not step["breach"],
        )
        for number, step in enumerate(steps)
        # A cut that waits for its fine-tuning is not a model that anyone would choose.
        if not step["breach"] or not step["awaits_fine_tuning"]
    ]
    return _chart(search, "Steps", contenders, "network alone")


def _chart(search: dict[str, Any], what: str, contenders: list[Contender], timed: str) -> Chart:
    estimated = search["result"]["estimated"]
    return plots.trade_chart(
        f"{what}, on {'synthetic ' * search['synthetic']}val frames",
        {"cost model" if estimated else search["hardware"]: contenders},
        search["budget"]["max_drop"],
        f"{'estimated ' * estimated}frames per second, {timed}",
    )
