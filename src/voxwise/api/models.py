"""The catalogue as a table."""

from collections.abc import Sequence

import pandas as pd

from voxwise.nets import catalogue


def models(
    phases: int = 3, classes: int = 2, shape: Sequence[int] = (14, 112, 112), width: float = 1.0
) -> pd.DataFrame:
    """Every model's parameters and multiply-adds for one case of this size, counted from the network itself."""
    rows = [
        (name, *catalogue.size(name, phases, classes, shape, width=width), entry.fusion, entry.paper)
        for name, entry in catalogue.CATALOGUE.items()
    ]
    return pd.DataFrame(rows, columns=["model", "parameters", "multiply_adds", "fusion", "paper"])
