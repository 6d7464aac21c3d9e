# The multi-task lasso's path: Rscript glmnet.R FOLDER ROWS THRESHOLD. X, Y and the strengths are doubles in
# column order. Writes each strength's slopes, features by targets, and prints the processor seconds.
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  path <- file.path(given[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- matrix(read("X"), as.integer(given[2]))
Y <- matrix(read("Y"), nrow(X))
path <- function(X, alphas) {
  glmnet(X, Y, "mgaussian", lambda = alphas, standardize = FALSE, thresh = as.numeric(given[3]), maxit = 1e8)
}
alphas <- read("alphas")
invisible(path(X[, 1:2], alphas[1:2]))  # R loads its sparse matrices on first use
start <- proc.time()
fit <- path(X, alphas)
seconds <- sum((proc.time() - start)[1:2])
out <- file(file.path(given[1], "slopes"), "wb")
for (at in seq_along(alphas)) for (slopes in fit$beta) writeBin(as.numeric(slopes[, at]), out)
close(out)
cat(seconds)
