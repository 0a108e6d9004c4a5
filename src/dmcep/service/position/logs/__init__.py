"""Odometer and GNSS logs."""
