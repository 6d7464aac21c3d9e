"""Textbook data sets, read from the R packages that publish them, and what R's own models find on them."""

import io
import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

# Written by `Rscript tests/r_figures.R > tests/r_figures.json`.
FIGURES = json.loads(Path(__file__).with_name("r_figures.json").read_text())
_ABSENT = 3  # an exit status that R does not use


@cache
def _csv(name):
    if name == "bcg":
        package = "metafor"
        rows = "metafor::escalc('RR', tpos, tneg, cpos, cneg, data = metadat::dat.bcg)"
        rows = f"as.data.frame({rows})[c('trial', 'yi', 'vi', 'ablat')]"
    else:
        package, rows = "lme4", f"get(data({name}, package = 'lme4'))"
    program = f"""
        if (system.file(package = '{package}') == '') quit(status = {_ABSENT})
        write.csv({rows}, row.names = FALSE)"""
    if shutil.which("Rscript"):
        done = subprocess.run(["Rscript", "-"], input=program, text=True, stdout=subprocess.PIPE)
        if done.returncode != _ABSENT:
            done.check_returncode()
            return done.stdout
    # CI installs these packages, so there a skip would hide the loss of a check.
    (pytest.fail if "GROUPMTL_REQUIRE_R" in os.environ else pytest.skip)(f"needs R and its package {package}")


def r_dataset(name):
    """A data set of lme4, or "bcg", as a new frame. A factor whose levels are digits becomes integers."""
    return pd.read_csv(io.StringIO(_csv(name)))
