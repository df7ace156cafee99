"""Picking one volume out of a file that holds several."""

from voxwise.core.cohort import Source
from voxwise.core.errors import InputError


def volume_index(source: Source, count: int) -> int:
    """The volume that `#volume=N` asks for, counted from 0. It may be left out where there is only one."""
    asked = source.select.get("volume", "0" if count == 1 else "")
    if not asked.isdecimal() or int(asked) >= count:
        raise InputError(
            f"{source} holds {count} volumes. Pick one with #volume=0 to #volume={count - 1} after the path; "
            "each can be a phase."
        )
    return int(asked)
