"""Loads the C++ core, and picks the build of its hot loops that suits this processor."""

import os

from groupmtl import _core as core

__all__ = ["INSTRUCTION_SET", "RUNNABLE", "core"]

# From slowest to fastest.
RUNNABLE = core.instruction_sets()

INSTRUCTION_SET = os.environ.get("GROUPMTL_INSTRUCTION_SET") or RUNNABLE[-1]
if INSTRUCTION_SET not in RUNNABLE:
    raise ImportError(
        f"GROUPMTL_INSTRUCTION_SET is {INSTRUCTION_SET!r}, but this build of groupmtl runs only "
        f"{' and '.join(RUNNABLE)} on this processor."
    )
core.use_instruction_set(INSTRUCTION_SET)
