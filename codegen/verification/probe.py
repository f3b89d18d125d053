"""Finding the guessed calls on which eager torch kills its process."""

from __future__ import annotations

import faulthandler
import os
import signal
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import torch

from codegen.verification.calls import Call

_SECONDS = 30


def _try_each(calls: Sequence[Call], pipe: int) -> NoReturn:
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS)
        torch.set_num_threads(1)
        for call in calls:
            with suppress(Exception):
                call.eager()
            os.write(pipe, b".")
    finally:
        os._exit(0)


def survivable(calls: Sequence[Call]) -> list[Call]:
    """The calls that eager answers or refuses. Its internal ops check little, so a guess can crash."""
    if not hasattr(os, "fork"):
        return list(calls)
    kept: list[Call] = []
    while calls:
        ours, theirs = os.pipe()
        # JAX warns of any fork, but the child never touches it.
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
        if not child:
            _try_each(calls, theirs)
        os.close(theirs)
        with os.fdopen(ours, "rb") as pipe:
            done = len(pipe.read())
        os.waitpid(child, 0)
        kept += calls[:done]
        fatal = [[tensor.shape for tensor in call.tensors] for call in calls[done : done + 1]]
        calls = [call for call in calls[done + 1 :] if [t.shape for t in call.tensors] not in fatal]
    return kept
