"""Loads the build of the C++ core that suits this processor."""

import importlib
import os
from typing import TYPE_CHECKING

from groupmtl import _cpu

__all__ = ["INSTRUCTION_SET", "RUNNABLE", "core"]

# From slowest to fastest.
RUNNABLE = [name for name in _cpu.built.split() if name == "baseline" or _cpu.has_avx2]

INSTRUCTION_SET = os.environ.get("GROUPMTL_INSTRUCTION_SET") or RUNNABLE[-1]
if INSTRUCTION_SET not in RUNNABLE:
    raise ImportError(
        f"GROUPMTL_INSTRUCTION_SET is {INSTRUCTION_SET!r}, but this build of groupmtl runs only "
        f"{' and '.join(RUNNABLE)} on this processor."
    )

if TYPE_CHECKING:
    from groupmtl import _core as core
else:
    core = importlib.import_module(f"groupmtl._core_{INSTRUCTION_SET}")
