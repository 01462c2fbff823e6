"""The entry point: run a command, and turn what users can fix into one message."""

import os
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from endo4d import Endo4dError, monitored
from endo4d.cli.arguments import build_parser
from endo4d.cli.process import tune_process


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default the process's command line, and return the exit status."""
    args = build_parser().parse_args(arguments)
    if arguments is None:  # the process is the command's own
        tune_process()
    if isinstance(sys.stdout, TextIOWrapper):  # a caller may have redirected it
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot encode must not stop the command
    try:
        from endo4d.cli import show
        from endo4d.cli.commands import COMMANDS

        with monitored(warn=show.warn, note=print):
            COMMANDS[args.command](**{name: value for name, value in vars(args).items() if name != "command"})
    except Endo4dError as error:
        return _fail(str(error))
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        path = error.filename or getattr(args, "out", None) or args.command
        return _fail(f"{path}: {error.strerror or error}; check the path, its permissions and the free space")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "out of memory" in str(error).lower():
            return _fail("the GPU ran out of memory; free it, or use --device cpu")
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):  # as PyTorch words it
            raise
        return _fail("out of memory; use fewer --frames, or lower density.budget with --set")
    except KeyboardInterrupt:
        resumable = args.command in ("fit", "batch") and any(args.out.rglob("*.safetensors"))
        return _fail("stopped; fit with --resume, and no --overwrite, to go on" if resumable else "stopped", 130)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"endo4d: {message}", file=sys.stderr)
    return status
