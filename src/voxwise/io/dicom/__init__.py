"""DICOM. Headers are read by pydicom and compressed pixels by SimpleITK; grouping and geometry are ours."""

import pydicom

from voxwise.core.switch import Switch

# Scanners' headers are full of harmless breaches of the standard, such as over-long numbers. pydicom converts a
# value when it is first used, so `with without_validation():` has to enclose those uses, and not only `dcmread`.
without_validation = Switch(pydicom.config.disable_value_validation)
