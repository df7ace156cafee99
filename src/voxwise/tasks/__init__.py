"""What depends on the kind of target: its reading, strata, loss, calibration, scores and their words."""
