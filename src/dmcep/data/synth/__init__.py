"""Renderers of synthetic, labelled frames."""
