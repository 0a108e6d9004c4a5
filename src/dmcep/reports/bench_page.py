"""One HTML report from the `bench` results of one device or of several."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmcep.core.config import read_json
from dmcep.core.errors import DmcepError
from dmcep.reports import plots, tables
from dmcep.reports.page import render

FORMAT = 1


def read_results(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """Files from `bench --json`. Scores share a chart only if they come from the same frames."""
    from jinja2 import UndefinedError

    results: list[dict[str, Any]] = []
    remedy = "is not a benchmark. Write one with `bench --json`."
    for path in paths:
        try:
            results.append(result := read_json(path, FORMAT, remedy))
            bench_html([result], 1)
        except (ValueError, LookupError, TypeError, UndefinedError) as error:
            raise DmcepError(f"{path} {remedy}") from error
        if result["data"] != results[0]["data"]:
            raise DmcepError(
                f"{path} was measured on other frames than {paths[0]}. Run `bench` with the same "
                "--data and --split on every device."
            )
    return results


def bench_html(results: Sequence[dict[str, Any]], max_drop: float) -> str:
    groups: dict[str, list[plots.Contender]] = {}
    devices = []
    for result in results:
        models = {f"{x['model']} on {tables.backend_label(x)}": x for x in result["models"]}
        groups.setdefault(result["hardware"], []).extend(
            plots.Contender(name, x["network_fps"], x["map50_95"]) for name, x in models.items()
        )
        profiles = {name: model["profile"] for name, model in models.items() if model["profile"]}
        devices.append((result, models, profiles, plots.pr_curves(models)))
    title = f"On {'synthetic ' * results[0]['synthetic']}{results[0]['split']} frames"
    chart = plots.trade_chart(title, groups, max_drop, "frames per second, network alone")
    return render("bench.html", chart=chart, devices=devices, tables=tables)
