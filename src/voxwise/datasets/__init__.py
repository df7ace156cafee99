"""What knows a public data set by its name, and the synthetic cohort of the demo."""
