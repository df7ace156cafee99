"""The values that every other room passes around."""
