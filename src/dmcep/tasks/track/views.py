"""A camera's pair at full size, as the service looks at it: whole, or a tile at a time."""

import numpy as np

from dmcep.tasks.track.registration import measure_offset, shifted
from dmcep.vision.depth import Depth, StoredDepth
from dmcep.vision.pictures import close_ups, wide_view
from dmcep.vision.tiling import Grid, Tile, cropped


class Views:
    """Depth is decoded only where it is looked at."""

    def __init__(
        self,
        image: np.ndarray,
        depth: StoredDepth | None,
        depth_shift_px: tuple[int, int],
        grid: Grid | None,
    ) -> None:
        self.image, self.depth, self.depth_shift_px, self.grid = image, depth, depth_shift_px, grid
        self.whole = (image, depth) if grid else self._in_register(image, depth)

    def of_tile(self, tile: Tile) -> tuple[np.ndarray, Depth | None]:
        return self._in_register(*cropped(self.image, self.depth, tile))

    def around(self, box: np.ndarray) -> tuple[np.ndarray, Depth | None, np.ndarray]:
        """The frame or tile that shows a box in the picture's pixels, and the box's fractions."""
        tile = self.grid.around(box) if self.grid else None
        image, depth = self.of_tile(tile) if tile else self.whole
        return image, depth, (box - tile[:2] * 2 if tile else box) / (image.shape[1::-1] * 2)

    def close_ups(self, box: np.ndarray) -> list[bytes]:
        return close_ups(*self.around(box))

    def wide_view(self, box: np.ndarray) -> bytes:
        return wide_view(self.image, box)

    def offset_px(self) -> tuple[float, float] | None:
        image, depth, _ = self.around(np.array(self.image.shape[1::-1] * 2) / 2)
        return None if depth is None else measure_offset(image, depth)

    def _in_register(
        self, image: np.ndarray, depth: Depth | None
    ) -> tuple[np.ndarray, Depth | None]:
        if depth is not None and any(self.depth_shift_px):
            depth = shifted(depth[:], self.depth_shift_px, image.shape[1])
        return image, depth
