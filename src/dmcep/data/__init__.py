"""Data set readers, checks and augmentation."""
