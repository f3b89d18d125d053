"""The command line."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from codegen.diagnostics import CodegenError

_COMMANDS = {
    "regenerate": "write the package that a manifest describes",
    "add": "start an entry for one of torch's ops",
    "verify": "compare entries with eager torch",
    "explain": "show an op's entry, generated code and StableHLO",
    "coverage": "report which ops are lowered, decomposed or missing",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="python -m codegen", description="aten-xla's generator.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported: most need torch, and `regenerate` must not.
        if argv and argv[0] == name:
            module = importlib.import_module(f"codegen.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except CodegenError as error:
        print(error, file=sys.stderr)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 1


if __name__ == "__main__":
    sys.exit(main())
