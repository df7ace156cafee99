"""The `voxwise` command. Exit status: 0 done; 1 done, but some rows failed; 2 refused."""

import ctypes
import io
import platform
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from voxwise.cli.commands import app
from voxwise.cli.console import Terminal, show
from voxwise.core.errors import InputError
from voxwise.core.progress import listener


def run(arguments: Sequence[str]) -> int:
    token = listener.set(Terminal())
    try:
        return app(arguments, exit_on_error=False, result_action="return_value") or 0
    except CycloptsError:  # already printed
        return 2
    except (InputError, OSError) as error:
        show(error, error=True)
        return 2
    except MemoryError:
        show("There is not enough free memory. Close other programs, or use a larger machine.", error=True)
        return 2
    except KeyboardInterrupt:
        show("Interrupted. Training resumes if you run the same command again.", error=True)
        return 130
    finally:
        listener.reset(token)


def keep_freed_memory() -> None:
    """Stops glibc from returning each large activation to the kernel, only to fault it in again next step.

    It lasts for the whole process, so the library never calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not stop a run
    if sys.argv[1:2] in (["train"], ["study"]):
        keep_freed_memory()
    sys.exit(run(sys.argv[1:]))
