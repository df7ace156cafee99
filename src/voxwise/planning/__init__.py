"""From what the user asked for, and what the training rows are like, to a plan in which nothing is left open."""
