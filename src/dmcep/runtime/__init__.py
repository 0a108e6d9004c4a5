"""The detector, its backends and engine building."""
