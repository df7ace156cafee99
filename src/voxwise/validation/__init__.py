"""Splits, held-out outputs and the blend. It works in memory and knows no files."""
