"""Runs an imported detector on a few frames, and settles what its outputs mean."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dmcep.importing.checks import are_fractions, are_probabilities, check_outputs
from dmcep.importing.graph import ImportedGraph
from dmcep.importing.layouts import Layout, Outputs, class_outputs, find_layouts, grid_strides
from dmcep.importing.spec import ImportSpec, for_ultralytics_head
from dmcep.model.imported import ImportedModel
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.vision.preprocess import Frame, to_feed


def run_graph(imported: ImportedGraph, probe: ImportedModel, frames: list[Frame]) -> Outputs:
    """`probe` is the graph with its preprocessing, and with its own outputs."""
    try:
        session = open_session(probe.graph.SerializeToString())
        results = [session.run(None, to_feed([frame])) for frame in frames]
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise ValueError(
            f"It does not run on ONNX Runtime ({str(error)[:200]}). Export it with standard "
            "operators only."
        ) from error
    names = [each.name for each in imported.model.graph.output]
    return dict(zip(names, map(np.array, zip(*results, strict=True)), strict=True))


def choose_layout(
    imported: ImportedGraph,
    outputs: Outputs,
    metadata: dict[str, str],
    known: ImportSpec | None,
    described: Callable[[ImportSpec | None], ImportSpec],
) -> tuple[Layout, ImportSpec]:
    """The one layout that passes the checks, and the spec to read it by.

    `known` is what an Ultralytics export says of itself. `described` lays --spec over it.
    """
    spec, size, indexed = described(known), imported.image.size, class_outputs(imported.model)
    if known and len(spec.names) != len(known.names):
        raise ValueError(f"It has {len(known.names)} classes. Give as many `names`, or none.")
    if unknown := set(spec.outputs) - outputs.keys():
        raise ValueError(f"None is called {min(unknown)}. Correct `outputs` in --spec.")
    outputs = {name: outputs[name] for name in spec.outputs or outputs}
    if known and metadata.get("end2end") == "True":
        indexed = {k: None for k, v in outputs.items() if v.shape[-1] == 6} | indexed
    passed, problems = [], []
    for layout in find_layouts(outputs, spec, indexed):
        rows = layout.values(outputs)
        try:
            if known:  # Its older exports do not name their head.
                queries = are_fractions(rows) and not grid_strides(layout.rows, size)
                rtdetr = queries or metadata.get("head") == "RTDETRDecoder"
                spec = described(for_ultralytics_head(known, rtdetr, layout.after_box == "class"))
            if layout.stacked:  # Some exporters end these maps with the sigmoid.
                spec = replace(
                    spec, scores="probabilities" if are_probabilities(rows) else "logits"
                )
            check_outputs(layout, rows, spec, size, indexed.get(layout.tables[-1].name) or 0)
            passed.append((layout, spec))
        except ValueError as error:
            problems.append(error)
    if not passed:
        raise problems[0]
    chosen = passed[0][0]
    rivals = {x.name for layout, _ in passed for x in layout.tables}
    rivals |= {k for k, v in outputs.items() if v.ndim <= 4 and chosen.rows in v.shape[2:]}
    if rivals != {x.name for x in chosen.tables}:
        raise ValueError("Check `names`, and list only the outputs to read as `outputs` in --spec.")
    if len({frozenset(layout.tables) for layout, _ in passed}) > 1:
        raise ValueError("Either axis could hold its candidates. Export it at another size.")
    return passed[0]
