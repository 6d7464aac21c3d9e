"""The keys of `state`, as regular expressions, with their arrays' shapes. docs/saved-models.md explains each.

"fitted" counts the tasks of `fit`, and "tasks" those added later as well.
"""

SOLUTION_STATE = {
    "theta": "fitted, groups",
    "gap": "",
    "slope_errors": "fitted, features",
    # HTEMTL
    "first": "fitted+1, features+1",
    "task_factor": "fitted, rank",
    r"[AB](\d+)": r"fitted, task_rank\1",
    r"[CD](\d+)": r"hidden\1, hidden_rank\1",
    r"Z\d+": "fitted, fitted",
    r"L\d+": "hidden, hidden",
    # The comparison methods
    "basis": "components, features",
    "codes": "fitted, components",
    "plan": "fitted, groups",
    "transfer": "fitted, fitted",
    "outliers": "fitted, features",
    "n_components|n_groups|n_small": "",
    # Hierarchical
    "columns|unseen_sd": "columns",
    "target_scale|noise_doubt|is_classical": "",
    "slope_gains|is_shrunk": "features",
    "weights": "stages",
    r"\d+\.\d+\.(?:share|freedom)": "",
    r"(\d+\.\d+)\.factor": r"varying\1, varying\1",
    r"(\d+\.\d+)\.(?:ratios|log_weights|noises)": r"ratios\1",
    r"\d+\.\d+\.centre": "columns",
    r"(\d+\.\d+)\.spread": r"columns, spread\1",
}

MODEL_STATE = {
    "term": "terms",
    "term_share": "terms, problems",
    "range": "ends, features",
    # AutoMTL
    "name|weight": "members",
    "score|variance_ratio|mean_weight": "",
    "dropped|reason": "dropped",
    "sharing_gain": "fitted",
    "variances": "fitted+1",
}

TRIALS = {"scores": "candidates, folds", ".+": "candidates"}
