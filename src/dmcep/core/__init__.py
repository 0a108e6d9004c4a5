"""Specs, boxes, image files, preprocessing, errors and atomic writes."""
