"""All that differs between camera frames and ultrasonic B-scans. `base.Task` is the contract.

A task is imported when it is chosen, so that no model waits for another task's modules.
"""

from dmcep.tasks.base import Task
from dmcep.vision.instrument import Instrument
from dmcep.vision.spec import STRIDES, InputSpec


def task_of(spec: InputSpec) -> Task:
    """The task of a model with this input."""
    if spec.instrument:
        from dmcep.tasks.bscan.task import BscanTask

        return BscanTask(spec, spec.instrument)
    if spec.conventions:
        from dmcep.tasks.imported import ImportedTask

        return ImportedTask(spec, spec.conventions)
    from dmcep.tasks.track.task import TrackTask

    return TrackTask(spec)


def task_of_data(instrument: Instrument | None) -> Task:
    """The task of a data set. With no model to set their size, it prepares the smallest frames."""
    return task_of(InputSpec(STRIDES[-1], STRIDES[-1], instrument=instrument))


def task_of_run(frames_state_length: bool) -> type[Task]:
    """The task of a stored run. Its database holds no spec, but the lengths of its frames."""
    from dmcep.tasks.bscan.task import BscanTask
    from dmcep.tasks.track.task import TrackTask

    return BscanTask if frames_state_length else TrackTask
