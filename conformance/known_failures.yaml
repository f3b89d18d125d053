# The op_db entries that do not pass on the lazy device. docs/conformance.md has the method.
# `python -m conformance --update` rewrites this list, and keeps reasons that were edited.
