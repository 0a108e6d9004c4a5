"""Verdicts on a run's findings: the page that takes them, and the data set that they make."""
