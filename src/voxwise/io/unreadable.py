"""Why a file cannot be read. Only a fault in its own bytes is called damage."""

from collections.abc import Iterator
from contextlib import contextmanager

from voxwise.core.errors import InputError


def damaged(name: object, finding: object) -> InputError:
    return InputError(f"{name} is damaged or cut short ({finding}). Copy or export it again.")


@contextmanager
def reading(name: object, *signs_of_damage: type[Exception]) -> Iterator[None]:
    """Turns the system's failures, and those that a format's parser raises, into refusals that give the cause."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{name} does not fit in the memory that is free. Crop it, or use a larger machine.") from None
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{name} does not exist. Paths in a table are relative to the table.") from None
    except PermissionError:
        raise InputError(
            f"{name} cannot be opened: permission is denied. Ask for access, or close the program that holds it."
        ) from None
    except OSError as error:
        if error.errno is None:  # raised by a parser, such as gzip's, and not by the system
            raise damaged(name, error) from None
        raise InputError(f"{name} cannot be read: {error.strerror}. Check the path and its drive.") from None
    except signs_of_damage as error:
        raise damaged(name, error) from None
