"""Frames, findings and gaps, placed on the line."""
