"""The one postprocessing: thresholds, then suppression of duplicates within each class."""

import cv2
import numpy as np

from dmcep.core.errors import WrongOutputError
from dmcep.vision.detections import NMS_IOU, Detections


def postprocess(
    boxes: np.ndarray,
    scores: np.ndarray,
    thresholds: np.ndarray,
    size: tuple[int, int] | None,
    nms_iou: float = NMS_IOU,
) -> Detections:
    """One frame's candidates as detections, inside `size` (width, height) if it is given."""
    if not np.isfinite(scores.sum() + boxes.sum()):
        # NaN passes no threshold, and would read as clean track.
        raise WrongOutputError("The network's output is not finite. Export the model again.")
    passed = scores >= thresholds
    rows, classes = np.nonzero(passed)
    boxes, scores = boxes[rows], scores[rows, classes]
    if size:
        boxes = boxes.clip(0, np.array(size * 2, np.float32))
    # To OpenCV, two boxes whose areas add up to 0 or less are duplicates, wherever they are.
    corner_and_size = np.concatenate([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).clip(1e-3)], 1)
    kept = cv2.dnn.NMSBoxesBatched(corner_and_size, scores, classes, 0, nms_iou)  # type: ignore
    keep = np.asarray(kept, np.int64)
    return Detections(boxes[keep], scores[keep], classes[keep], bool(passed[-1].any()))
