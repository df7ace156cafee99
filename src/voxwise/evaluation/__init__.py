"""Metrics, statistics, figures and pages."""
