"""Writes this release's saved file of each estimator, and its predictions, for later releases to open.

Run `python -m common.write_saved` in tests/ before a release. Earlier releases' folders stay as they are.
Between releases it writes only the estimators that no release has, to a folder that the next one replaces.
"""

import json
import shutil
from pathlib import Path

import groupmtl
from common.cases import CLASSES, example, fixed, response

SAVED = Path(__file__).parent / "saved"


def main():
    folder, unreleased = SAVED / groupmtl.__version__, SAVED / "unreleased"
    shutil.rmtree(unreleased, ignore_errors=True)
    names = set(CLASSES)
    if folder.exists():
        folder, names = unreleased, names - {path.stem for path in SAVED.glob("*/*.groupmtl")}
    folder.mkdir(parents=True)
    for name in names:
        cls = CLASSES[name]
        data = example(cls)
        frame = data.frame.assign(x2=list("ab") * 24)
        model = fixed(cls, task_column="id", lam=[0.3, 1.0]).fit(frame, data.y)
        model.save(folder / f"{name}.groupmtl")
        rows = frame[::13]
        record = {"X": rows.to_dict("list"), "response": response(model, rows).tolist()}
        (folder / f"{name}.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
