"""One HTML report from the `bench` results of one device or of several."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dmcep.benchmarks import sections
from dmcep.benchmarks.sections import Contender
from dmcep.benchmarks.tables import backend_label, bench_table, bench_verdicts, class_table
from dmcep.core.config import read_json
from dmcep.core.errors import DmcepError
from dmcep.core.page import html_table, page, paragraphs

FORMAT = 1


def read_results(paths: Sequence[Path]) -> list[dict[str, Any]]:
    """Files from `bench --json`. Scores share a chart only if they come from the same frames."""
    results: list[dict[str, Any]] = []
    remedy = "is not a benchmark. Write one with `bench --json`."
    for path in paths:
        try:
            results.append(result := read_json(path, FORMAT, remedy))
            bench_html([result], 1)
        except (ValueError, LookupError, TypeError) as error:
            raise DmcepError(f"{path} {remedy}") from error
        if result["data"] != results[0]["data"]:
            raise DmcepError(
                f"{path} was measured on other frames than {paths[0]}. Run `bench` with the same "
                "--data and --split on every device."
            )
    return results


def bench_html(results: Sequence[dict[str, Any]], max_drop: float) -> str:
    groups: dict[str, list[Contender]] = {}
    for result in results:
        groups.setdefault(result["hardware"], []).extend(
            Contender(_label(model), model["network_fps"], model["map50_95"])
            for model in result["models"]
        )
    title = f"On {'synthetic ' * results[0]['synthetic']}{results[0]['split']} frames"
    chart = sections.trade_chart(title, groups, max_drop, "frames per second, network alone")
    return page("Accuracy against speed", [chart, *(x for each in results for x in _device(each))])


def _device(result: dict[str, Any]) -> Iterator[str]:
    models = {_label(model): model for model in result["models"]}
    yield html_table(bench_table(result))
    yield paragraphs(*bench_verdicts(result))
    yield paragraphs(", ".join(f"{name} {each}" for name, each in result["versions"].items()))
    profiles = {name: model["profile"] for name, model in models.items() if model["profile"]}
    yield sections.modules_section("Time by module, under the profiler", profiles)
    for name, model in models.items():
        if against := model["against_first"]:
            yield sections.missed_section(f"Missed by {name}", against["missed"])
            yield html_table(class_table(against["classes"], f"{name}: change by class"))
    yield sections.curves_section("Precision against recall, at IoU 0.5", models)
    for name, model in models.items():
        yield sections.confusion_section(f"Confusions of {name}", model)


def _label(model: dict[str, Any]) -> str:
    return f"{model['model']} on {backend_label(model)}"
