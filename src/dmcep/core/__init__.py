"""Errors, settings, files, threads, the log and the machine."""
