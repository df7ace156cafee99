"""The factor from a PET's stored units to body-weight SUV, after QIBA's vendor-neutral pseudo-code."""

import math

from voxwise.io.dicom import without_validation
from voxwise.io.dicom.frames import Frame
from voxwise.io.dicom.header import DAMAGE, DAY, Header, read_header, seconds
from voxwise.io.zips import Opener

_GE_SCAN_START = 0x0009100D
_PHILIPS_SUV_FACTOR, _PHILIPS_ACTIVITY_FACTOR = 0x70531000, 0x70531009
_CODED_UNITS = {"Bq/ml": "BQML", "g/ml{SUVbw}": "GML", "{SUVbw}g/ml": "GML"}  # enhanced PET has no Units tag
_EARLY_START = 600  # seconds by which a dynamic scan may begin before its injection
_HALF_LIVES = 10  # after which nothing is left to scan
_SAME_DAY_HALF_LIFE = 6 * 3600  # a tracer that lasts longer may be scanned days after its injection


class _UnknownError(Exception):
    """The header does not allow an SUV. The message says what it lacks."""


@without_validation()
def suv_factor(frames: list[Frame]) -> tuple[float | None, list[str]]:
    """The factor, or None and a note that says why there is none."""
    first = min(frames, key=lambda frame: frame.acquisition_time)
    with Opener() as opener, opener.open(first.file, *DAMAGE) as stream:
        try:
            return _factor(Header.of_frame(read_header(stream)[0], first.index), frames), []
        except _UnknownError as error:
            return None, [f"its values cannot be turned into SUV: {error}"]


def _factor(header: Header, frames: list[Frame]) -> float:
    mappings = header.items("RealWorldValueMappingSequence")
    codes = [code.text("CodeValue") for mapping in mappings for code in mapping.items("MeasurementUnitsCodeSequence")]
    units = header.text("Units") or (_CODED_UNITS.get(codes[0], codes[0]) if codes else "")
    corrections = header.texts("CorrectedImage")
    if units == "GML":
        if (kind := header.text("SUVType")) not in ("", "BW"):
            raise _UnknownError(f"its SUVType is {kind}, not body weight")
        return 1.0
    if (corrections and "ATTN" not in corrections) or header.text("AttenuationCorrected") == "NO":
        raise _UnknownError("its CorrectedImage shows no attenuation correction")
    if units == "BQML":
        return _per_becquerel(header, frames)
    if units == "CNTS" and header.text("Manufacturer").upper().startswith("PHILIPS"):
        if (factor := header.number(_PHILIPS_SUV_FACTOR)) > 0:
            return factor
        if (factor := header.number(_PHILIPS_ACTIVITY_FACTOR)) > 0:
            return factor * _per_becquerel(header, frames)
        raise _UnknownError("its Units are CNTS, and it lacks Philips' scale factors (7053,1000) and (7053,1009)")
    raise _UnknownError(f"its Units are {units}" if units else "it lacks Units")


def _per_becquerel(header: Header, frames: list[Frame]) -> float:
    """The patient's weight in grams, over the dose that is left at the time that the values refer to."""
    tracers = header.items("RadiopharmaceuticalInformationSequence")
    if not tracers:
        raise _UnknownError("it lacks RadiopharmaceuticalInformationSequence")
    weight, dose = _positive(header, "PatientWeight"), _positive(tracers[0], "RadionuclideTotalDose")
    grams = weight if weight > 1000 else 1000 * weight  # nobody weighs a tonne: some scanners write grams
    becquerels = dose if dose > 10_000 else 1e6 * dose  # enhanced PET states MBq, and so do some older files
    if header.text("DecayCorrection") == "ADMIN":
        return grams / becquerels
    half_life = _positive(tracers[0], "RadionuclideHalfLife")
    elapsed = _since_injection(tracers[0], _reference_time(header, frames, half_life), half_life)
    return grams / becquerels * 2 ** (elapsed / half_life)


def _positive(header: Header, name: str) -> float:
    if (number := header.number(name)) <= 0:
        raise _UnknownError(f"it lacks {name}")
    return number


def _moment(header: Header, name: str | int) -> float | None:
    text = header.text(name)
    return seconds(text[:8], text[8:])


def _reference_time(header: Header, frames: list[Frame], half_life: float) -> float:
    """The time to which the values have been corrected for decay."""
    if (stated := _moment(header, "DecayCorrectionDateTime")) is not None:
        return stated
    correction = header.text("DecayCorrection")
    if correction not in ("START", "NONE"):
        raise _UnknownError(f"its DecayCorrection is {correction}" if correction else "it lacks DecayCorrection")
    times = [frame.acquisition_time for frame in frames]
    if not any(frame.acquired for frame in frames):
        raise _UnknownError("it lacks SeriesTime and AcquisitionTime")
    # A frame's counts are those of the moment at which its activity was the mean over its duration.
    decay = math.log(2) * header.number("ActualFrameDuration") / 1000 / half_life
    delay = math.log(decay / -math.expm1(-decay)) * half_life / math.log(2) if decay > 0 else 0
    if correction == "NONE":
        if max(times) - min(times) > half_life / 100:
            raise _UnknownError("its DecayCorrection is NONE, and its slices were acquired at different times")
        return min(times) + delay
    series = seconds(header.text("SeriesDate", "AcquisitionDate", "StudyDate"), header.text("SeriesTime"))
    if series is not None and series < min(times) + 1:
        return series
    # Reprocessing has given the series a later time, so the start of the scan is recovered from elsewhere.
    if header.text("Manufacturer").upper().startswith("GE") and (start := _moment(header, _GE_SCAN_START)):
        return start
    offset = header.number("FrameReferenceTime") / 1000
    return min(times) + delay - offset if offset > 0 and delay > 0 else min(times)


def _since_injection(tracer: Header, reference: float, half_life: float) -> float:
    """In seconds. Anonymisers often shift only some dates, so where those cannot be true the clock alone decides."""
    dated = _moment(tracer, "RadiopharmaceuticalStartDateTime")
    if dated is not None and -_EARLY_START <= reference - dated <= _HALF_LIVES * half_life:
        return reference - dated
    clock = seconds("", tracer.text("RadiopharmaceuticalStartTime"))
    start = dated if clock is None else clock
    if start is None:
        raise _UnknownError("it lacks RadiopharmaceuticalStartTime")
    if half_life > _SAME_DAY_HALF_LIFE:
        raise _UnknownError("it lacks a RadiopharmaceuticalStartDateTime before the scan, which its tracer needs")
    elapsed = (reference - start + _EARLY_START) % DAY - _EARLY_START  # an injection before midnight counts too
    if elapsed > _HALF_LIVES * half_life:
        raise _UnknownError("its RadiopharmaceuticalStartTime is after the scan")
    return elapsed
