"""DICOM. Headers are read by pydicom and pixels by SimpleITK; grouping and geometry are ours."""
