"""report.html for a compression run."""

from typing import Any

from dmcep.benchmarks import sections
from dmcep.benchmarks.sections import Contender
from dmcep.benchmarks.tables import class_table, degraded_table, ladder_summary, step_table
from dmcep.core.page import html_table, page, paragraphs


def ladder_html(ladder: dict[str, Any]) -> str:
    result = ladder["result"]
    both = {name: result[name] for name in ("original", "compressed")}
    return page(
        "Accuracy lost, speed gained",
        [
            paragraphs(*ladder_summary(ladder)),
            ladder_chart(ladder),
            html_table(step_table(ladder)),
            sections.missed_section(
                f"Missed after compression, on {result['split']}", result["missed"]
            ),
            html_table(class_table(result["classes"], f"Change by class on {result['split']}")),
            html_table(degraded_table(ladder)),
            sections.curves_section("Precision against recall, at IoU 0.5", both),
            sections.confusion_section("Confusions of the compressed model", both["compressed"]),
            sections.modules_section("Time by module, under the profiler", ladder["profiles"]),
        ],
    )


def ladder_chart(ladder: dict[str, Any]) -> str:
    """Each step was timed in turns with the original, so its place comes from that ratio."""
    steps, estimated = ladder["steps"], ladder["result"]["estimated"]
    contenders = [
        Contender(
            f"{step['step']} {step['speedup']:.1f}x" if number else "original",
            1000 / steps[0]["latency_ms"] * step["speedup"],
            step["map50_95"],
            step["kept"] and not step["breach"],
        )
        for number, step in enumerate(steps)
        # A cut that waits for its recovery is not a model that anyone would choose.
        if not step["breach"] or step["step"] not in ("slim", "branches", "levels", "channels")
    ]
    return sections.trade_chart(
        f"The ladder, on {'synthetic ' * ladder['synthetic']}val frames",
        {"cost model" if estimated else ladder["hardware"]: contenders},
        ladder["budget"]["max_drop"],
        f"{'estimated ' * estimated}frames per second, network alone",
    )
