"""The hierarchical model: a mixed model whose prior is learned by marginal likelihood. cpp/mixed has its
engine.

coordinates   between the user's units and the standard ones used here
rows          one problem's rows in those units
columns       what the columns are like, and from that the prior of the shared coefficients
shared_rows   rows of X that serve several tasks at once
engine        one design in the core
median_polish where a fit of Student's t starts
memory        whether a design fits
variances     the hyperpriors, and the variances and correlations under them
classical     lme4's model, which has none
task_scales   each task's own noise, and how far it strays
task_groups   groups of tasks, each with a prior of its own
refining      which of these pieces the evidence supports
learning      which slopes vary, and how the rival priors are weighed
structure     what either way of learning hands on
crossing      the doubt that the levels of crossed factors share
own_priors    one Gaussian prior for each task, in place of the mixture
posterior     from a structure and rows to fitted terms
calibration   linear models that give the posterior's mean of y
site_rows     a few Gaussian rows that stand for all of a task's labels or counts
propagation   the passes that match them, where the rows lie elsewhere
placing       new tasks under a mixture of priors
updating      new rows under a fitted posterior
drift         levels that drift in time
fitting       all of that, between a data set and a Model
backtest      how much too sure of its forecasts a model with drift is
offsets       the further factors' effects and the drift, for models that know of tasks alone
version1      new tasks for a model from a file in format 1
added_tasks   a prior for new tasks, read off a penalised model's coefficients
"""
