"""Many cases' measurements under one set of columns."""

from collections.abc import Sequence

import pandas as pd

from voxwise.radiomics.contrasts import WHOLE


def with_columns(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """What a case lacks is blank, except that a segment which its mask lacks has a volume of zero, and no foci."""
    picked = table.reindex(columns=columns)
    for whole in table.columns[table.columns.astype(str).str.endswith(f".{WHOLE}.volume")]:
        phase, masked = whole.removesuffix(f"{WHOLE}.volume"), table[whole].notna()
        sizes = [name for name in columns if name.startswith(phase) and name.endswith((".volume", ".foci"))]
        picked[sizes] = picked[sizes].mask(picked[sizes].isna() & masked.to_numpy()[:, None], 0)
    return picked
