# Fits a mixed model for each line of its input: the random terms, gaussian|binomial|nbinom2 and a folder, with
# tabs between them. The folder holds train.csv and test.csv, with y, the features x0, x1, ..., the ids that the
# terms name and, for counts, log_exposure. The answer is a line with the processor seconds that the fit took,
# and then the test predictions.
suppressMessages(library(lme4))

# lme4 at its fastest: no final check of derivatives, and glmer's fixed effects found with the random ones.
fitters <- list(
  gaussian = function(model, rows) {
    lmer(model, rows, control = lmerControl(calc.derivs = FALSE, check.nobs.vs.nRE = "ignore"))
  },
  binomial = function(model, rows) {
    glmer(model, rows, binomial, nAGQ = 0, control = glmerControl("nloptwrap", calc.derivs = FALSE))
  },
  nbinom2 = function(model, rows) glmmTMB::glmmTMB(model, rows, glmmTMB::nbinom2)
)

fit_and_predict <- function(random, family, folder) {
  train <- read.csv(file.path(folder, "train.csv"))
  test <- read.csv(file.path(folder, "test.csv"))
  terms <- c(grep("^x", names(train), value = TRUE), random)
  if (family == "nbinom2") {
    suppressMessages(suppressWarnings(loadNamespace("glmmTMB")))
    terms <- c(terms, "offset(log_exposure)")
  }
  model <- reformulate(terms, "y")
  took <- system.time(fit <- suppressMessages(suppressWarnings(fitters[[family]](model, train))), gcFirst = FALSE)
  predictions <- suppressWarnings(predict(fit, test, type = "response", allow.new.levels = TRUE))
  c(took[["user.self"]] + took[["sys.self"]], predictions)
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  cat(format(do.call(fit_and_predict, as.list(strsplit(line, "\t")[[1]])), digits = 17), "\n")
  flush(stdout())
}
