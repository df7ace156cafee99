"""Batches, augmentation, objectives and the loop."""
