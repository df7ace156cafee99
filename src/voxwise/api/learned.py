"""What a saved model has learned from, as far as its folder tells."""

from pathlib import Path

from voxwise.core.progress import say
from voxwise.identity.overlap import Learned, LearnedScans
from voxwise.identity.patients import id_digest
from voxwise.io.run import Run, run_of


def learned_by(run: str | Path, scans: LearnedScans, distinct_patients: bool = False) -> Learned:
    """`run` is a run or its model folder. With `distinct_patients`, equal ids say nothing."""
    folder = run_of(Path(run))
    if folder is None and not distinct_patients:
        say("This model is apart from its run, which has the patient ids, so it knows its cases by their scans only.")
    if folder is None or distinct_patients:
        return Learned(scans, frozenset())
    cohort = Run(folder).cohort
    tabled = map(id_digest, cohort["patient"][cohort["split"] != "test"])
    return Learned(scans, frozenset([*tabled, *Run(folder).record.get("other_patient_ids", ())]))
