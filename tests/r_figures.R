# Fits the textbook models with R's packages: Rscript tests/r_figures.R > tests/r_figures.json
suppressMessages(suppressWarnings({
  library(lme4)
  library(glmmTMB)
  library(metafor)
}))

# For each factor, its effects' standard deviations and their correlation matrix.
spreads <- function(covariances) {
  lapply(covariances, function(each) {
    list(sd = as.list(attr(each, "stddev")), correlation = unname(attr(each, "correlation")))
  })
}

figures <- function(fit, effects, covariance, covariances, ...) {
  list(
    formula = deparse1(formula(fit)), fixef = as.list(effects),
    se = as.list(setNames(sqrt(diag(as.matrix(covariance))), names(effects))),
    factors = spreads(covariances), logLik = as.numeric(logLik(fit)), ...
  )
}

linear <- function(model, rows, df = TRUE) {
  exact <- lmerControl("bobyqa", calc.derivs = FALSE, optCtrl = list(rhoend = 1e-8))
  fit <- suppressMessages(do.call(lmer, list(model, rows, control = exact)))
  found <- figures(fit, fixef(fit), vcov(fit), VarCorr(fit), sigma = sigma(fit))
  if (df) {
    table <- coef(summary(lmerTest::as_lmerModLmerTest(fit)))
    found$df <- as.list(setNames(table[, "df"], rownames(table)))
  }
  found
}

generalised <- function(model, rows, family, points = 1) {
  fit <- glmer(model, rows, family, control = glmerControl("bobyqa"), nAGQ = points)
  figures(fit, fixef(fit), vcov(fit), VarCorr(fit))
}

negative_binomial <- function(model, rows) {
  fit <- glmmTMB(model, rows, nbinom2)
  figures(fit, fixef(fit)$cond, vcov(fit)$cond, VarCorr(fit)$cond, theta = sigma(fit))
}

meta_analysis <- function(moderators) {
  trials <- escalc("RR", tpos, tneg, cpos, cneg, data = metadat::dat.bcg)
  fit <- rma(yi, vi, mods = moderators, data = trials, method = "REML", control = list(threshold = 1e-10))
  effects <- sub("intrcpt", "(Intercept)", names(coef(fit)))
  list(
    fixef = as.list(setNames(coef(fit), effects)), se = as.list(setNames(fit$se, effects)),
    tau = sqrt(fit$tau2), logLik = as.numeric(logLik(fit)),
    # Unlike lme4, metafor adds half the log determinant of X'X to its restricted likelihood.
    logLik_as_lme4 = as.numeric(logLik(fit)) - as.numeric(determinant(crossprod(fit$X))$modulus) / 2
  )
}

herds <- cbind(incidence, size - incidence) ~ period + (1 | herd)
# A row for each animal. Its likelihood has no binomial coefficients, and keeps its constant under quadrature.
animals <- cbpp[rep(seq_len(nrow(cbpp)), cbpp$size), ]
animals$sick <- as.integer(sequence(cbpp$size) <= animals$incidence)
# With the height in metres, glmer stops short of the optimum and its standard errors are wrong.
grouseticks$hectometres <- grouseticks$cHEIGHT / 100
ticks <- TICKS ~ YEAR + hectometres + (1 | BROOD) + (1 | LOCATION)
packages <- c("lme4", "lmerTest", "glmmTMB", "metafor")

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = I(8), pretty = TRUE, list(
  versions = sapply(packages, function(name) as.character(packageVersion(name)), simplify = FALSE),
  sleepstudy = linear(Reaction ~ Days + (Days | Subject), sleepstudy),
  sleepstudy_intercepts = linear(Reaction ~ Days + (1 | Subject), sleepstudy),
  Penicillin = linear(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin),
  Pastes = linear(strength ~ 1 + (1 | batch) + (1 | sample), Pastes),
  Dyestuff2 = linear(Yield ~ 1 + (1 | Batch), Dyestuff2),
  InstEval = linear(y ~ service + (1 | s) + (1 | d), InstEval, df = FALSE),
  cbpp_laplace = generalised(herds, cbpp, binomial),
  cbpp_quadrature = generalised(herds, cbpp, binomial, 25),
  cbpp_rows_laplace = generalised(sick ~ period + (1 | herd), animals, binomial),
  cbpp_rows_quadrature = generalised(sick ~ period + (1 | herd), animals, binomial, 25),
  grouseticks_poisson = generalised(ticks, grouseticks, poisson),
  grouseticks_poisson_index = generalised(update(ticks, ~ . + (1 | INDEX)), grouseticks, poisson),
  grouseticks_negative_binomial = negative_binomial(ticks, grouseticks),
  bcg = meta_analysis(~1),
  bcg_ablat = meta_analysis(~ablat)
)), "\n", sep = "")
