"""Input specs, boxes, image files, depth and preprocessing."""
