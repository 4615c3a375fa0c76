# Rscript glmnet.R FOLDER TOL PARALLEL: a lasso's path, or its cross-validation if the rows have folds.
# The folder holds X, y, alphas and folds as raw doubles, and is given the coefficients of each path.
source("benchmarks/scripts/timing.R")
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y")
X <- matrix(read("X"), length(y))
folds <- read("folds")
training <- if (length(folds)) lapply(1:max(folds), function(k) folds != k) else list(TRUE)
# Its lambda weighs the mean loss. The folds are of one size, so they share it.
lambda <- read("alphas") / length(y[training[[1]]])
control <- list(thresh = as.numeric(arguments[2]), maxit = 1e7)
parallel <- as.logical(arguments[3])
if (parallel) doParallel::registerDoParallel(cores = parallel::detectCores())
lasso <- function(fit, X, y, ...) {
  fit(X, y, family = "binomial", lambda = lambda, standardize = FALSE, control = control, ...)
}

report("glmnet", function() {
  if (length(folds)) lasso(glmnet::cv.glmnet, X, y, foldid = folds, parallel = parallel)
  else paths <<- list(lasso(glmnet::glmnet, X, y))
  NULL
})
# cv.glmnet does not keep its folds' fits, so they are made again to be judged.
if (length(folds)) paths <- lapply(training, function(rows) lasso(glmnet::glmnet, X[rows, ], y[rows]))
writeBin(unlist(lapply(paths, function(path) c(rbind(as.matrix(path$beta), path$a0)))), "coefficients")
