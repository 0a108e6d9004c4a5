"""Baselines, and a bundle's checks against them."""
