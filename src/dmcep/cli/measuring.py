"""Commands that weigh speed against accuracy."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dmcep.cli.options import BackendName, BundlePath, Data, Json, Split, Threads, result_file
from dmcep.cli.output import print_table, save_json
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_atomic

ChartBudget = Annotated[float, Option(min=0, help="The mAP50-95 that may be lost, in points.")]


def bench(
    models: Annotated[
        list[Path], Argument(help="Bundles or checkpoints. Ratios are to the first.")
    ],
    data: Data,
    split: Split = "val",
    seconds: Annotated[float, Option(min=0.01, help="Time spent on each stage of each.")] = 1.0,
    batch: Annotated[
        list[int] | None, Option(min=1, max=64, help="Repeat for a sweep. [default: 1, 2, 4, 8]")
    ] = None,
    metres_per_frame: Annotated[float, Option(min=0.001, help="For the top speed.")] = 1.0,
    json: Json = None,
    html: Annotated[Path | None, result_file(".html", "Write the report to this file.")] = None,
    max_drop: ChartBudget = 1.0,
    backend: BackendName = None,
    threads: Threads = None,
) -> None:
    """Time models interleaved, stage by stage, and measure their accuracy."""
    from dmcep.data.dataset import open_dataset
    from dmcep.reports.bench_page import bench_html
    from dmcep.reports.tables import bench_summary, bench_table
    from dmcep.workflows import bench as workflow

    batches = batch or workflow.BATCHES
    dataset = open_dataset(data)
    figures = workflow.bench(
        models, dataset, split, seconds, backend, threads, batches, metres_per_frame, max_drop
    ).to_json()
    print_table(bench_table(figures))
    print(*bench_summary(figures), sep="\n")
    save_json(json, figures)
    if html:
        write_atomic(html, bench_html([figures], max_drop).encode())


def merge(
    results: Annotated[list[Path], Argument(help="Files from `bench --json`.")],
    out: Annotated[Path, result_file(".html", "The HTML file to write.")],
    max_drop: ChartBudget = 1.0,
) -> None:
    """Merge the benchmarks of several devices into one report."""
    from dmcep.reports.bench_page import bench_html, read_results

    write_atomic(out, bench_html(read_results(results), max_drop).encode())
    print(f"Wrote {out}")


def gate(
    bundle: BundlePath,
    data: Data,
    baseline: Annotated[Path, Option(help="The JSON file to compare with.")],
    update: Annotated[bool, Option("--update", help="Record this bundle instead.")] = False,
    speed: Annotated[
        bool, Option(help="--no-speed judges accuracy and counted cost, on any device.")
    ] = True,
    min_fps: Annotated[float | None, Option(min=0, help="An absolute floor, end to end.")] = None,
    max_p99_ms: Annotated[float | None, Option(min=0, help="An absolute ceiling.")] = None,
    seconds: Annotated[float, Option(min=0.01, help="The length of one timing.")] = 3.0,
    split: Split = "val",
    junit: Annotated[Path | None, result_file(".xml", "Write JUnit XML to this file.")] = None,
    summary: Annotated[
        Path | None, result_file(".md", "Write a Markdown summary to this file.")
    ] = None,
    json: Json = None,
    backend: BackendName = None,
) -> None:
    """Fail if a bundle has lost accuracy or speed against a baseline."""
    from dmcep.data.dataset import open_dataset
    from dmcep.workflows.gate import Gate, GateSettings

    if json and json.resolve() == baseline.resolve():
        raise DmcepError(f"--json would replace the baseline {baseline}. Choose another name.")
    settings = GateSettings(split, backend, speed, seconds, min_fps, max_p99_ms)
    opened = Gate(bundle, open_dataset(data), baseline, settings)
    if update:
        record = opened.update()
        print(f"Recorded {record.backend} on {record.device} in {baseline}")
        for name, cause in record.not_judged.items():
            print(f"not judged: {name}: {cause}")
        save_json(json, asdict(record))
        return
    result = opened.check()
    print_table(result.table())
    print(result.title)  # Again, since the table is longer than a screen.
    save_json(json, result.to_json())
    for path, content in (junit, result.junit_xml()), (summary, result.markdown()):
        if path:
            write_atomic(path, content)
    if not result.passed:
        raise Exit(1)
