"""Lowerings too long for one expression, in a file for each subject.

Every public function in a file of this package is a helper. Nothing has to list it.
"""

from typing import Any

from aten_xla._core.helpers import find_helper


def __getattr__(name: str) -> Any:
    return find_helper(__name__, name)
