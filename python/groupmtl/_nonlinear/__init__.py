"""Curves and trees. Both are found before the final fit, beside a first mixed model, and reach any model as
plain data: curves as further features, and trees as an offset.

pilot        that first model, which can be solved again on other targets, offsets and rows
splines      the functions of one column, from the smoothest on
screening    the curves and interactions that the evidence supports
extending    all of that, between one data set and another
"""
