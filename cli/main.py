"""The entry point of `ridge`. However a command fails, the user gets one line."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from cli.display import note
from cli.menu import Menu
from manager.errors import RidgeError

app = typer.Typer(
    cls=Menu,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ridge {version('ridgeline')}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def ridge(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run jobs on a shared CPU and GPU cluster, or on this machine alone.

    \b
    Examples:
      ridge run -- hostname
      ridge submit --cpus 4 --mem 8G --time 2h train.sh
      ridge jobs
    """


def main() -> int:
    _prepare_streams()
    try:
        code = app(prog_name="ridge", standalone_mode=False)
        sys.stdout.flush()
    except RidgeError as error:
        return _fail(str(error))
    except typer.TyperException as error:
        return _misused(error)
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except OSError as error:
        # Python would try again at exit to flush what a closed pipe or a full disk did not take.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        cause = error.strerror or str(error)
        return _fail(f"{error.filename}: {cause}." if error.filename else f"{cause}.")
    return code if isinstance(code, int) else 0


def _prepare_streams() -> None:
    # If stdin, stdout or stderr is closed, the manager's socket would take its number.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell


def _misused(error: typer.TyperException) -> int:
    message = error.format_message()
    if message.startswith("Usage:"):  # A group was called with no command.
        print(message)
        return 0
    message = " ".join(message.split()).replace("valid int range", "whole number")
    message = message[:1].lower() + message[1:]
    context = getattr(error, "ctx", None)
    if context and not message.endswith("?") and "--help" not in message:
        message = f"{message.rstrip('.')}. See `{context.command_path} --help`."
    _fail(message)
    return error.exit_code


def _fail(message: str) -> int:
    note(f"error: {message}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
