"""Every feature's name and meaning, and which regions have it."""

from functools import cache

_MASK = {
    "volume": "volume, by counting voxels (mm³)",
    "mesh_volume": "volume inside the surface mesh (mm³)",
    "surface_area": "area of the surface mesh (mm²)",
    "surface_to_volume": "surface area over volume (1/mm)",
    "sphericity": "roundness: the area of a sphere of the same volume, over the surface area (0 to 1)",
    "diameter": "longest diameter in any direction (mm)",
    "axial_diameter": "longest diameter in an axial slice (mm)",
    "coronal_diameter": "longest diameter in a coronal slice (mm)",
    "sagittal_diameter": "longest diameter in a sagittal slice (mm)",
    "major_axis": "length along the longest principal axis, as four standard deviations (mm)",
    "minor_axis": "length along the middle principal axis, as four standard deviations (mm)",
    "least_axis": "length along the shortest principal axis, as four standard deviations (mm)",
    "elongation": "middle axis over longest axis, low for a long shape (0 to 1)",
    "flatness": "shortest axis over longest axis, low for a flat shape (0 to 1)",
    "solidity": "share of its convex hull that the region fills (0 to 1)",
    "hull_area_ratio": "surface area over the convex hull's (ratio)",
    "box_fill": "share of its bounding box that the region fills (0 to 1)",
    "ellipsoid_fill": "volume over that of the ellipsoid with the same principal axes (ratio)",
    "radius_variation": "standard deviation of the distance from centre to surface, over its mean (ratio)",
    "foci": "number of separate pieces (count)",
    "largest_focus_share": "share of the volume in the largest piece (0 to 1)",
    "depth_mean": "mean distance of the voxels from the surface (mm)",
    "depth_sd": "standard deviation of the voxels' distance from the surface (mm)",
    "thickness_mean": "mean thickness along the midline (mm)",
    "thickness_sd": "standard deviation of the thickness along the midline (mm)",
    "thickness_p10": "thickness of the thin parts, as the 10th percentile (mm)",
    "thickness_p90": "thickness of the thick parts, as the 90th percentile (mm)",
    "thickness_max": "greatest thickness: the diameter of the largest ball that fits inside (mm)",
    "bulge": "greatest thickness over median thickness (ratio)",
    **{
        f"{scale}_fullness_{name}": f"share of a {scale} neighbourhood that the region fills, {words} (0 to 1)"
        for scale in ("fine", "medium", "coarse")
        for name, words in {
            "mean": "as the mean over the surface",
            "sd": "as the standard deviation over the surface",
            "p10": "where the surface juts out",
            "p90": "where the surface is sunken",
            "max": "at the fullest voxel",
        }.items()
    },
    "curvature_p10": "mean curvature of the most concave surface, as the 10th percentile (1/mm)",
    "curvature_median": "median of the surface's mean curvature (1/mm)",
    "curvature_p90": "mean curvature of the most convex surface, as the 90th percentile (1/mm)",
    "cap_share": "share of the surface that is curved like a dome (0 to 1)",
    "ridge_share": "share of the surface that is curved like a tube (0 to 1)",
    "saddle_share": "share of the surface that is curved like a saddle (0 to 1)",
    "hollow_share": "share of the surface that is curved like a groove or a cup (0 to 1)",
}
_BOX = {
    "box_volume": "volume of the box (mm³)",
    "box_long": "longest side of the box (mm)",
    "box_middle": "middle side of the box (mm)",
    "box_short": "shortest side of the box (mm)",
}
_INTENSITY = {
    "mean": "mean intensity (scan units)",
    "sd": "standard deviation of intensity (scan units)",
    "variance": "variance of intensity (scan units squared)",
    "skewness": "skewness of intensity, positive with a bright tail (no unit)",
    "kurtosis": "excess kurtosis of intensity, positive with heavy tails (no unit)",
    "minimum": "lowest intensity (scan units)",
    "p10": "10th percentile of intensity (scan units)",
    "median": "median intensity (scan units)",
    "p90": "90th percentile of intensity (scan units)",
    "maximum": "highest intensity (scan units)",
    "range": "highest less lowest intensity (scan units)",
    "interquartile_range": "75th less 25th percentile of intensity (scan units)",
    "mean_deviation": "mean distance of intensities from their mean (scan units)",
    "robust_mean_deviation": "mean deviation of the intensities between the 10th and 90th percentiles (scan units)",
    "median_deviation": "mean distance of intensities from their median (scan units)",
    "variation": "standard deviation of intensity over its mean (ratio)",
    "quartile_dispersion": "difference of the intensity's quartiles over their sum (ratio)",
    "root_mean_square": "root of the mean squared intensity (scan units)",
    "entropy": "entropy of the histogram of grey levels (bits)",
    "uniformity": "chance that two voxels have the same grey level (0 to 1)",
}
_ENERGY = {
    "energy": "sum of squared intensities (scan units squared)",
    "total_energy": "sum of squared intensities times the voxel volume (scan units squared times mm³)",
}
_CO_OCCURRENCE = {
    "glcm_joint_maximum": "share of the commonest pair of neighbouring grey levels (0 to 1)",
    "glcm_joint_average": "mean grey level of neighbouring voxels (grey levels)",
    "glcm_joint_variance": "variance of neighbouring voxels' grey level (grey levels squared)",
    "glcm_joint_entropy": "entropy of the pairs of neighbouring grey levels (bits)",
    "glcm_joint_energy": "chance that two pairs of neighbours have the same grey levels (0 to 1)",
    "glcm_difference_average": "mean difference between neighbours (grey levels)",
    "glcm_difference_variance": "variance of the difference between neighbours (grey levels squared)",
    "glcm_difference_entropy": "entropy of the difference between neighbours (bits)",
    "glcm_sum_average": "mean sum of two neighbours (grey levels)",
    "glcm_sum_entropy": "entropy of the sum of two neighbours (bits)",
    "glcm_contrast": "mean squared difference between neighbours (grey levels squared)",
    "glcm_inverse_difference": "smoothness: the mean of 1 / (1 + difference between neighbours) (0 to 1)",
    "glcm_inverse_difference_normalised": "inverse difference, with differences as shares of all levels (0 to 1)",
    "glcm_inverse_difference_moment": "smoothness: the mean of 1 / (1 + squared difference) (0 to 1)",
    "glcm_inverse_difference_moment_normalised": "inverse difference moment, with differences as shares (0 to 1)",
    "glcm_inverse_variance": "mean of 1 / squared difference between neighbours, counting 0 for equal ones (0 to 1)",
    "glcm_correlation": "correlation between neighbours (-1 to 1)",
    "glcm_autocorrelation": "mean product of two neighbours (grey levels squared)",
    "glcm_cluster_tendency": "variance of the sum of two neighbours (grey levels squared)",
    "glcm_cluster_shade": "third central moment of the sum of two neighbours (grey levels cubed)",
    "glcm_cluster_prominence": "fourth central moment of the sum of two neighbours (grey levels to the fourth)",
    "glcm_information_correlation_1": "share of a voxel's entropy that its neighbour explains, negated (-1 to 0)",
    "glcm_information_correlation_2": "mutual information between neighbours, scaled like a correlation (0 to 1)",
    "glcm_maximal_correlation": "highest correlation between neighbours under any recoding of the levels (0 to 1)",
}


def _by_level_and_size(family: str, things: str, size: str, small: str, large: str) -> dict[str, str]:
    meanings = {
        "small_emphasis": f"weight of {small} {things}: the mean of 1 / {size}² (0 to 1)",
        "large_emphasis": f"weight of {large} {things}: the mean of {size}² (voxels squared)",
        "low_grey_emphasis": f"weight of dark {things}: the mean of 1 / level² (0 to 1)",
        "high_grey_emphasis": f"weight of bright {things}: the mean of level² (grey levels squared)",
        "small_low_grey_emphasis": f"weight of {small}, dark {things}: the mean of 1 / ({size} * level)² (0 to 1)",
        "small_high_grey_emphasis": f"weight of {small}, bright {things}: the mean of (level / {size})² (no unit)",
        "large_low_grey_emphasis": f"weight of {large}, dark {things}: the mean of ({size} / level)² (no unit)",
        "large_high_grey_emphasis": f"weight of {large}, bright {things}: the mean of ({size} * level)² (no unit)",
        "grey_non_uniformity": f"mean number of {things} that share one's grey level (count)",
        "grey_non_uniformity_normalised": f"chance that two {things} have the same grey level (0 to 1)",
        "size_non_uniformity": f"mean number of {things} that share one's {size} (count)",
        "size_non_uniformity_normalised": f"chance that two {things} have the same {size} (0 to 1)",
        "grey_variance": f"variance of the grey level of {things} (grey levels squared)",
        "size_variance": f"variance of the {size} of {things} (voxels squared)",
        "entropy": f"entropy of the grey level and {size} of {things} (bits)",
    }
    return {f"{family}_{name}": words for name, words in meanings.items()}


_OTHER_TEXTURE = {
    **_by_level_and_size("glrlm", "runs", "length", "short", "long"),
    "glrlm_percentage": "number of runs over number of voxels (0 to 1)",
    **_by_level_and_size("glszm", "zones", "size", "small", "large"),
    "glszm_percentage": "number of zones over number of voxels (0 to 1)",
    **_by_level_and_size("gldm", "neighbourhoods", "dependence", "mixed", "even"),
    "ngtdm_coarseness": "coarseness, high where voxels differ little from their neighbours' mean (no unit)",
    "ngtdm_contrast": "spread of grey levels times the mean difference from the neighbours' mean (no unit)",
    "ngtdm_busyness": "busyness, high where grey levels change quickly from voxel to voxel (no unit)",
    "ngtdm_complexity": "complexity, high with many sharp changes between many grey levels (no unit)",
    "ngtdm_strength": "strength, high with large, distinct patches (no unit)",
}
_SURROUNDINGS = {
    "rim_mean": "mean intensity of the rim (scan units)",
    "rim_sd": "standard deviation of intensity in the rim (scan units)",
    "core_mean": "mean intensity of the core (scan units)",
    "core_sd": "standard deviation of intensity in the core (scan units)",
    "rim_contrast": "mean of the rim less that of the core (scan units)",
    "depth_correlation": "correlation of intensity with depth, positive with a bright centre (-1 to 1)",
    **{
        f"{shell}_{name}": f"{words} the {shell} surroundings (scan units)"
        for shell in ("near", "far")
        for name, words in {
            "mean": "mean intensity of",
            "sd": "standard deviation of intensity in",
            "p10": "10th percentile of intensity in",
            "p90": "90th percentile of intensity in",
            "contrast": "mean of the region less that of",
        }.items()
    },
    "contrast_to_noise": "mean of the region less that of its surroundings, over the root of both variances (ratio)",
    "edge_gradient": "mean fall in intensity on crossing the edge outwards (scan units per mm)",
    "edge_gradient_sd": "standard deviation of the fall in intensity across the edge (scan units per mm)",
    "edge_sharpness": "mean size of the change across the edge, over the standard deviation of its voxels (1/mm)",
}
_RELATIVE = {
    "relative_mean": "mean intensity over the surroundings' mean (ratio)",
    "relative_sd": "standard deviation of intensity over the surroundings' mean (ratio)",
    "relative_p10": "10th percentile of intensity over the surroundings' mean (ratio)",
    "relative_p90": "90th percentile of intensity over the surroundings' mean (ratio)",
}
_TISSUES = {
    "air_fraction": "share of voxels below -800 HU, as air is (0 to 1)",
    "ground_glass_fraction": "share of voxels from -800 to -300 HU, as ground glass is (0 to 1)",
    "fat_fraction": "share of voxels from -150 to -30 HU, as fat is (0 to 1)",
    "fluid_fraction": "share of voxels from -10 to 20 HU, as fluid is (0 to 1)",
    "calcium_fraction": "share of voxels from 200 HU up, as calcium and dense contrast are (0 to 1)",
}
_LUNG = {
    "near_lung_fraction": "share of the near surroundings below -300 HU, as lung is (0 to 1)",
    "far_lung_fraction": "share of the far surroundings below -300 HU, as lung is (0 to 1)",
}
_PEAK = {"peak": "mean uptake in a sphere of 1 ml around the hottest voxel (scan units)"}
_UPTAKE = {
    "total_uptake": "mean uptake times volume, which for FDG is total lesion glycolysis (scan units times ml)",
    "metabolic_volume": "volume with at least 40% of the highest uptake (ml)",
}
_CONTRASTS = {
    "log_volume_ratio": "volume of the first over that of the second (natural logarithm)",
    "mean_difference": "mean intensity of the first less that of the second (scan units)",
    "log_mean_ratio": "mean intensity of the first over that of the second (natural logarithm)",
    "log_sd_ratio": "standard deviation of intensity in the first over that in the second (natural logarithm)",
    "contrast_difference": "contrast with the surroundings in the first phase less that in the second (ratio)",
}

_OUTLINED = _INTENSITY | _ENERGY | _CO_OCCURRENCE | _OTHER_TEXTURE | _SURROUNDINGS
_BY_MODALITY = {"ct": _TISSUES, "pet": _PEAK}
_OUTLINED_BY_MODALITY = {"ct": _LUNG, "pet": _UPTAKE | _RELATIVE}
MEANINGS = _MASK | _BOX | _OUTLINED | _RELATIVE | _TISSUES | _LUNG | _PEAK | _UPTAKE | _CONTRASTS

_ROBUST = {"volume", "box_volume", "sphericity", "mean", "sd", "p10", "p90", "log_volume_ratio", "mean_difference"}


@cache
def features_of(kind: str, modality: str) -> tuple[str, ...]:
    """The features of a region that comes from a `mask`, a `box`, a `point` or the `whole` scan."""
    if kind in ("point", "whole"):
        # Nothing that grows with the number of voxels, which here says only where the scan ends.
        return (*_INTENSITY, *_CO_OCCURRENCE, *_BY_MODALITY.get(modality, ()))
    special = (*_BY_MODALITY.get(modality, ()), *_OUTLINED_BY_MODALITY.get(modality, _RELATIVE))
    return (*(_MASK if kind == "mask" else _BOX), *_OUTLINED, *special)


def is_robust(name: str) -> bool:
    """Whether this is one of the few features that change little with the scanner and with who drew the mask."""
    return _feature(name) in _ROBUST


def describe(name: str) -> str:
    """What a feature measures, in plain words and with its unit. The phase and the segment are not repeated."""
    return MEANINGS[_feature(name)]


def _feature(name: str) -> str:
    """Phases and segments are named by users, and may hold dots."""
    return name.rpartition(".")[2]
