"""The real data sets of the benchmarks, and the rules by which they are split.

Every split is a `Bunch` like those of `groupmtl.datasets`: `X`, `y`, `task`, the same with `_test`, and
for the paper's classification protocols with `_val`. docs/league.md says where to get each file.

`python bench/real_data.py --data FOLDER` lists the splits, each with its pooled linear model's test loss.
"""

import argparse
import gzip
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from joblib import Memory
from scipy.io import loadmat
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from groupmtl.datasets import make_htemtl_classification, one_vs_one_tasks, stack_tasks

FASHION_MNIST_FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
_disk_cache = Memory(Path.home() / ".cache" / "groupmtl", verbose=0)


def _long(X: object, y: object, *, classify: bool = False) -> Bunch:
    features, target, task = stack_tasks(X, y)
    features = features[:, (features != 1).any(axis=0)]  # models fit their own intercept
    return Bunch(
        X=np.ascontiguousarray(features, dtype=float),
        y=target.astype(int if classify else float),
        task=task,
        classify=classify,
    )


def school(folder: Path) -> Bunch:
    cells = loadmat(folder / "school.mat")
    return _long(cells["X"], cells["Y"])


def parkinsons(folder: Path) -> Bunch:
    """Also has `feature_names`. `test_time` is the day of the recording, and one of the features."""
    path = folder / "parkinsons_updrs.data"
    names = path.read_text().splitlines()[0].split(",")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    kept = [name for name in names if name not in ("subject#", "motor_UPDRS", "total_UPDRS")]
    return Bunch(
        X=np.ascontiguousarray(table[:, [names.index(name) for name in kept]]),
        y=table[:, names.index("total_UPDRS")].copy(),
        task=np.unique(table[:, names.index("subject#")], return_inverse=True)[1],
        classify=False,
        feature_names=kept,
    )


def computer(folder: Path) -> Bunch:
    arrays = loadmat(folder / "conjointAnalysisComputerBuyers.mat")
    return _long([arrays["designMarix"]] * len(arrays["likeBuy"]), arrays["likeBuy"])


def sarcos(folder: Path) -> Bunch:
    table = loadmat(folder / "sarcos_inv_test.mat")["sarcos_inv_test"]
    torques = StandardScaler().fit_transform(table[:, 21:])
    return _long([table[:, :21]] * 7, torques.T)


def landmine(folder: Path) -> Bunch:
    cells = loadmat(folder / "LandmineData.mat")
    return _long(cells["feature"], cells["label"], classify=True)


def cifar10(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(folder / "cifar10_pca210.npz") as arrays:
        return arrays["features"].astype(float), arrays["labels"]


@cache
@_disk_cache.cache
def fashion_mnist(folder: Path = FASHION_MNIST_FOLDER) -> tuple[np.ndarray, np.ndarray]:
    """The first 128 principal components of the training images' pixels / 255, and the labels."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header_bytes)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255
    return PCA(128, svd_solver="covariance_eigh").fit_transform(pixels), read("train-labels-idx1-ubyte.gz", 8)


def split(data: Bunch, train: float, seed: int) -> Bunch:
    """One generator permutes each task's rows in turn, and the first `train` rows (or that share) train."""
    rng = np.random.default_rng(seed)
    training, testing = [], []
    for task in np.unique(data.task):
        rows = rng.permutation(np.flatnonzero(data.task == task))
        count = round(train * len(rows)) if train < 1 else int(train)
        training.append(rows[:count])
        testing.append(rows[count:])
    parts = Bunch(classify=data.classify)
    for suffix, rows in (("", np.concatenate(training)), ("_test", np.concatenate(testing))):
        parts.update({name + suffix: data[name][rows] for name in ("X", "y", "task")})
    return parts


# The comparison with mixed models and boosting: each case's loader and its training rows per task.
LEAGUE: dict[str, tuple[Callable[[Path], Bunch], float]] = {
    "school-75": (school, 0.75),
    "school-20": (school, 0.2),
    "parkinsons": (parkinsons, 10),
    "computer": (computer, 8),
    "sarcos": (sarcos, 50),
    "landmine": (landmine, 80),
}
LEAGUE_SEEDS = range(5)
PAPER = ("synthetic", "fashion-mnist", "cifar-10", "school")


def league_split(case: str, folder: Path, seed: int) -> Bunch:
    load, train = LEAGUE[case]
    return split(load(Path(folder)), train, seed)


def league_loss(data: Bunch, prediction: np.ndarray) -> float:
    """Test RMSE over all rows, or the log loss of the positive class's probabilities."""
    return float((log_loss if data.classify else root_mean_squared_error)(data.y_test, prediction))


def paper_split(case: str, folder: Path | None, seed: int) -> Bunch:
    """The HTEMTL paper's protocols, and "awa2-size": synthetic data of the size of its AwA2 set."""
    if case == "synthetic":
        data = make_htemtl_classification(random_state=seed)
    elif case == "awa2-size":
        rows = {"n_train": 100, "n_val": 200, "n_test": 200}
        data = make_htemtl_classification(
            **rows, n_features=467, group_sizes=[17] * 5, ranks=[4] * 5, random_state=seed
        )
    elif case == "fashion-mnist":
        data = one_vs_one_tasks(*fashion_mnist(), n_train=10, n_val=100, n_test=100, random_state=seed)
    elif case not in PAPER:
        raise ValueError(f"Unknown case {case!r}; the cases are {(*PAPER, 'awa2-size')}.")
    elif folder is None:
        raise ValueError(f"The case {case!r} needs the data folder: pass --data.")
    elif case == "cifar-10":
        data = one_vs_one_tasks(*cifar10(Path(folder)), n_train=100, n_val=400, n_test=400, random_state=seed)
    else:
        return league_split("school-75", folder, seed)
    return Bunch(**data, classify=True)


def _pooled_loss(data: Bunch) -> float:
    linear = LogisticRegression() if data.classify else RidgeCV(np.logspace(-3, 3, 13))
    model = make_pipeline(StandardScaler(), linear)
    model.fit(data.X, data.y)
    return league_loss(
        data, model.predict_proba(data.X_test)[:, 1] if data.classify else model.predict(data.X_test)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data files")
    folder = parser.parse_args().data
    for case in LEAGUE:
        splits = [league_split(case, folder, seed) for seed in LEAGUE_SEEDS]
        loss = np.mean([_pooled_loss(data) for data in splits])
        print(
            f"{case:14} {splits[0].task.max() + 1:4} tasks, X {splits[0].X.shape}, pooled linear {loss:.4f}"
        )
    for case in PAPER:
        data = paper_split(case, folder, 0)
        print(f"{case:14} {data.task.max() + 1:4} tasks, X {data.X.shape}")


if __name__ == "__main__":
    main()
