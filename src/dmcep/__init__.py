"""Prune, quantize and deploy DMCEP."""
