"""The `voxwise` command. Exit status: 0 done; 1 done, but some rows failed; 2 refused."""

import io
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
    except KeyboardInterrupt:
        show("Interrupted. Training resumes if you run the same command again.", error=True)
        return 130
    finally:
        listener.reset(token)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not stop a run
    sys.exit(run(sys.argv[1:]))
