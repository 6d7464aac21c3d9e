"""The scikit-learn face: fit, predict and reports."""
