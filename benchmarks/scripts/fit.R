# Rscript fit.R FILE FORMULA glm|orm|clm|logistf TOL: the best of two times, then the log loss or coefficients.
arguments <- commandArgs(trailingOnly = TRUE)
# Guessing each column's type from all of its rows takes longer than the fits.
numeric <- sapply(read.csv(arguments[1], nrows = 1000), is.numeric)
frame <- read.csv(arguments[1], colClasses = ifelse(numeric, "numeric", "factor"))
formula <- formula(terms(as.formula(arguments[2]), data = frame))
tol <- as.numeric(arguments[4])
fit <- switch(arguments[3],
  glm = function() summary(glm(formula, binomial, frame, control = list(epsilon = tol)))$deviance / 2,
  orm = function() {
    fit <- rms::orm(formula, frame, eps = tol, gradtol = tol, compstats = FALSE)
    diag(vcov(fit))
    tail(fit$deviance, 1) / 2
  },
  clm = function() {
    control <- ordinal::clm.control(gradTol = tol, relTol = tol, convergence = "silent")
    -summary(ordinal::clm(formula, data = transform(frame, y = ordered(y)), control = control))$logLik
  },
  logistf = function() {
    control <- logistf::logistf.control(lconv = tol, gconv = tol, xconv = tol)
    # 1e-4 is the default of firthmodels, and looser than logistf's own.
    profile <- logistf::logistpl.control(lconv = 1e-4, xconv = 1e-4)
    coef(logistf::logistf(formula, frame, control = control, plcontrol = profile))
  }
)
seconds <- Inf
for (run in 1:2) seconds <- min(seconds, system.time(numbers <- fit())[["elapsed"]])
cat(sprintf("%.17g", c(seconds, numbers)))
