"""One file for each subcommand, with ``add_arguments`` and ``run``."""
