"""Finding a table's header among titles and notes, on one row or two."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

WITHIN = 30  # rows from the top

IsWanted = Callable[[str], bool]


def key(name: str) -> str:
    """What a column's name is matched by: letter case, spaces, hyphens and underscores do not count."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Header:
    names: list[str]
    lines: range  # the one or two lines that it takes
    wanted: set[str]  # the keys of those names that were looked for

    @property
    def score(self) -> tuple[int, int]:
        return len(self.wanted), len(set(filter(None, self.names)))


def find_header(lines: Sequence[list[str]], is_wanted: IsWanted) -> Header:
    """The line, or pair of lines, with the most wanted names, and then with the most names."""
    options = [(line, range(index, index + 1)) for index, line in enumerate(lines)] or [([], range(0))]
    for index, (upper, lower) in enumerate(pairwise(lines)):
        # A merged cell shows as one name over neighbouring columns.
        if len(upper) == len(lower) and any(name and name == right for name, right in pairwise(upper)):
            options.append((_joined(upper, lower, is_wanted), range(index, index + 2)))
    headers = [Header(names, taken, {key(name) for name in names if is_wanted(key(name))}) for names, taken in options]
    return max(headers, key=lambda header: header.score)


def _joined(upper: list[str], lower: list[str], is_wanted: IsWanted) -> list[str]:
    """`image` over `arterial`, or `arterial` over `image`, is `image arterial`. `Clinical` over `age` is `age`."""
    groups, counts = defaultdict(list), Counter(map(key, lower))
    for above, below in zip(upper, lower, strict=True):
        groups[above].append(key(below))
    names = []
    for above, below in zip(upper, lower, strict=True):
        if not above or not below or above == below:
            names.append(below or above)
        elif is_wanted(key(above)) and not any(map(is_wanted, groups[above])):
            names.append(f"{above} {below}")
        else:
            names.append(below if counts[key(below)] == 1 else f"{below} {above}")
    return names
