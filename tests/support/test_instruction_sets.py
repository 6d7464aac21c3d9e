"""The rest of the suite runs on the fastest build of the core. Each other one repeats the numerical tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from groupmtl._support.native import INSTRUCTION_SET, RUNNABLE

TESTS = Path(__file__).parents[1]
NUMERICAL = [
    "core/test_loops.py",
    "core/test_decompositions.py",
    "data/test_data_term.py",
    "models/test_single_precision.py",
    "public/test_kernels.py",
    "models/test_htemtl_gradients.py",
    "models/test_hypergradients.py",
    "models/test_independent.py",
    "models/test_trace_norm.py",
]


def run_python(variant, *arguments):
    environment = {**os.environ, "GROUPMTL_INSTRUCTION_SET": variant}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("variant", [name for name in RUNNABLE if name != INSTRUCTION_SET])
def test_other_variants_pass_the_numerical_tests(variant):
    program = (
        "import sys, pytest; from groupmtl._support.native import INSTRUCTION_SET; "
        f"assert INSTRUCTION_SET == '{variant}'; sys.exit(pytest.main(sys.argv[1:]))"
    )
    done = run_python(variant, "-c", program, "-q", "-x", *(str(TESTS / name) for name in NUMERICAL))
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_unknown_variant_is_refused():
    done = run_python("mmx", "-c", "import groupmtl")
    assert "ImportError: GROUPMTL_INSTRUCTION_SET is 'mmx'" in done.stderr
