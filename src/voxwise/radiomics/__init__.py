"""Named measurements of a lesion: shape, intensity, texture, surroundings and contrasts."""
