"""Curves and trees. Both are found before the final fit, beside a first mixed model, and reach any model as
plain data: curves as further features, and trees as an offset.

pilot        that first model, which can be solved again on other targets, offsets and rows
splines      the functions of one column, from the smoothest on
screening    the curves and interactions that the evidence supports
extending    all of that, between one data set and another
tree_rows    a data set as trees see it, and their margins as its offset
learners     LightGBM's and scikit-learn's trees, read into plain arrays
ensembles    one fold's trees, grown together with a pilot
growing      which ensembles are grown, how far, and with what weight
"""
