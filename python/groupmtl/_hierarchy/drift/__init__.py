"""The hierarchical model with levels that drift in time.

Given the drift's variances, a Kalman filter makes a task's Gaussian rows independent, and the shared path is
some more shared columns. The engine then learns, explains and absorbs such rows as it does any others.

series      rows in time order, and the wider model that has the shared path's columns
working     Gaussian rows that stand for those of any family, less the factors that cut across a task's rows
search      the mode of a posterior over a few variances
processes   the variances and ranges of the two drifts, by their evidence
pilot       the rounds in which those and the working rows come to agree
fitting     the posterior, with its paths
updating    new rows under it
"""
