# Usage: Rscript coverage.R FORMULA FAMILY ROWS.csv BOUNDS.csv
# Fits the formula to each `set` of the rows, and writes the 95% interval for the effect of x: with lmerTest's
# Satterthwaite degrees of freedom for the Gaussian family, and Wald's from Laplace's method for the others.
suppressMessages(library(lmerTest))
given <- commandArgs(TRUE)
model <- as.formula(given[1])

bounds <- function(rows) {
  environment(model) <- environment()  # lmerTest evaluates the call again
  if (given[2] == "gaussian") {
    fit <- lmer(model, rows, weights = weight, control = lmerControl(calc.derivs = FALSE))
    found <- contest1D(fit, as.numeric(names(fixef(fit)) == "x"), confint = TRUE)
    return(c(found$lower, found$upper))
  }
  fit <- glmer(model, rows, given[2], control = glmerControl("nloptwrap", calc.derivs = FALSE))
  fixef(fit)[["x"]] + c(-1, 1) * qnorm(0.975) * sqrt(vcov(fit, correlation = FALSE)["x", "x"])
}

rows <- read.csv(given[3])
found <- suppressMessages(suppressWarnings(
  sapply(split(rows, rows$set), function(each) tryCatch(bounds(each), error = function(e) c(NaN, NaN)))
))
write.table(t(found), given[4], na = "nan", row.names = FALSE, col.names = FALSE)
