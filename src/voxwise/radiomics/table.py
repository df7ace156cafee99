"""Many cases' measurements under one set of columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from voxwise.radiomics.contrasts import WHOLE


def with_columns(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """What a case lacks is blank, except that a segment which its mask lacks has a volume of zero, and no foci."""
    values = table.reindex(columns=columns).to_numpy(float, copy=True)
    names = list(columns)
    sizes = [place for place, name in enumerate(names) if name.endswith((".volume", ".foci"))]
    for whole in (name for name in table.columns.tolist() if name.endswith(f".{WHOLE}.volume")):
        phase = whole.removesuffix(f"{WHOLE}.volume")
        own = np.ix_(table[whole].notna().to_numpy(), [place for place in sizes if names[place].startswith(phase)])
        values[own] = np.nan_to_num(values[own])
    return pd.DataFrame(values, index=table.index, columns=names)
