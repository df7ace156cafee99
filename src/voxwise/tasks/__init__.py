"""What depends on the kind of target: strata, the size of a head, the loss, calibration and scores."""
