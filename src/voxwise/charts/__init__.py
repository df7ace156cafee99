"""Charts, as SVG text."""
