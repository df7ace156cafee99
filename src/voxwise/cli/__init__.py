"""Commands, progress and all printing."""
