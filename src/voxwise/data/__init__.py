"""From a cohort to the tensors that a network sees."""
