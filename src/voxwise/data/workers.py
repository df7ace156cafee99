"""Doing one job for every case, on all cores, with each scan read once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib

from voxwise.core.cohort import Case
from voxwise.core.errors import InputError, Problem
from voxwise.core.progress import track
from voxwise.data.cache import Cache
from voxwise.data.files import Files
from voxwise.io.listing import is_collection

Result = TypeVar("Result")

_SERIES_WORTH_PROCESSES = 12


def each_case(
    cases: Sequence[Case], job: Callable[[Case, Files], Result], cache: Cache, work: str
) -> Iterator[tuple[Case, Result | Problem]]:
    """Results in a fixed order, in which cases that share a scan are together. Bad input gives a `Problem`."""
    groups = defaultdict(list)
    for case in cases:
        groups[next(iter(case.images.values()))].append(case)
    # Inflating and resampling release the interpreter's lock; parsing DICOM headers does not.
    series = sum(is_collection(source.path) for group in groups.values() for source in group[0].images.values())
    backend = "loky" if series >= _SERIES_WORTH_PROCESSES else "threading"
    parallel = joblib.Parallel(-1, backend, return_as="generator")
    pending = list(groups.values())
    # joblib runs ahead without bound, so it is given a little at a time to keep memory flat.
    stride = 32 * joblib.cpu_count()
    with track(work, len(cases)) as advance, parallel:
        for start in range(0, len(pending), stride):
            some = pending[start : start + stride]
            done = parallel(joblib.delayed(_run)(group, job, cache) for group in some)
            for group, results in zip(some, done, strict=True):
                for pair in zip(group, results, strict=True):
                    yield pair
                    advance()


def _run(group: list[Case], job: Callable[[Case, Files], Result], cache: Cache) -> list[Result | Problem]:
    files = Files(cache)
    results: list[Result | Problem] = []
    for case in group:
        try:
            results.append(job(case, files))
        except InputError as error:
            results.append(case.problem(error))
        except MemoryError:
            cause = "its scans do not fit in the memory that is free. Crop them, or use a larger machine."
            results.append(case.problem(InputError(cause)))
    return results
