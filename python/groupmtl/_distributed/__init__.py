"""Fits on a Dask DataFrame. Nothing imports this package until it is handed one.

partitions   runs a function on each partition of X, y, task and weights together, and merges the results
survey       the first pass: the tasks, the levels of text columns, and a point near the mean
reduction    the second pass: one Gram matrix per task and block of rows
passes       in its place, for labels and counts: the rows stay on the workers, which add up what is asked
estimators   fit, predict and score, in terms of those

Workers read their partitions with the code that reads data in memory, so the checks are the same. Every step
is a function of its partition and a seed, and results are merged in a fixed order, so Dask can repeat a lost
worker's steps without changing the answer.
"""

from groupmtl._distributed.estimators import accuracy, predict, r2_score, read_held_out, read_training

__all__ = ["accuracy", "predict", "r2_score", "read_held_out", "read_training"]
