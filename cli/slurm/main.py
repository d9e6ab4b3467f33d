"""What every Slurm command has in common: its start, its help, and how it reports errors."""

from __future__ import annotations

import os
import sys

from cli.slurm.arguments import Inquiry
from manager.errors import RidgeError

SLURM_VERSION = "22.05.8"  # whose options and output these commands follow; clients parse it
_BROKEN_PIPE, _INTERRUPTED = 141, 130


def main(command: str) -> None:
    module = f"cli.slurm.{command}"
    try:
        if command == "salloc":
            use_site_packages()
        __import__(module)
        status = sys.modules[module].run(sys.argv[1:])
        sys.stdout.flush()
    except Inquiry as inquiry:
        print(f"slurm {SLURM_VERSION}" if inquiry.version else _help(module, inquiry))
        status = 0
    except RidgeError as error:
        say(f"error: {error}")
        status = 1
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)  # a normal exit would try to flush again
    except KeyboardInterrupt:
        status = _INTERRUPTED
    sys.exit(status)


def use_site_packages() -> None:
    """The installed commands start without them. Only a WebSocket needs one."""
    if sys.flags.no_site:
        import site

        site.main()


def say(message: str) -> None:
    print(f"{os.path.basename(sys.argv[0])}: {message}", file=sys.stderr, flush=True)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def _help(module: str, inquiry: Inquiry) -> str:
    from textwrap import fill

    options = fill("  ".join(inquiry.grammar.synopsis()), 100, break_on_hyphens=False)
    return (
        f"Usage: {sys.modules[module].__doc__}\n\n{options}\n\n"
        "This is Ridgeline's version of the command. Options mean what they do in Slurm, and one "
        "that has no effect\nhere is named in a warning."
    )
