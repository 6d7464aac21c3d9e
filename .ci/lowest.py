"""Prints every requirement of the package and its extras, pinned to the lowest version that it allows."""

import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if not requirement.startswith(project["name"]):
        if ">=" not in requirement:
            raise SystemExit(f"{requirement} has no lowest version.")
        print(requirement.replace(">=", "=="))
