"""Metrics with intervals, paired tests, and the plain baseline."""
