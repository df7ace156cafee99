"""Whether a scan is CT, where its file does not say."""

import numpy as np

from voxwise.core.scan import Scan
from voxwise.identity.fingerprint import sampled_values


def modality(scan: Scan) -> str:
    """Fat and air are well below zero in Hounsfield units. MR is not negative, or only a little once scaled."""
    if scan.modality not in ("", "pet"):
        return "mr" if scan.modality == "adc" else scan.modality
    values = sampled_values(scan)
    low, high = np.percentile(values.reshape(-1)[:: values.size // 4000 | 1], [1, 99])
    return "ct" if -4100 < low < -30 and high < 4100 else "mr"
