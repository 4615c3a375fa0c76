# Rscript fit.R FILE FORMULA METHOD TOL PACKAGE: time a fit, which returns the figures that it is judged by.
source("benchmarks/scripts/timing.R")
arguments <- commandArgs(trailingOnly = TRUE)
# Guessing each column's type from all of its rows takes longer than the fits.
numeric <- sapply(read.csv(arguments[1], nrows = 1000), is.numeric)
frame <- read.csv(arguments[1], colClasses = ifelse(numeric, "numeric", "factor"))
formula <- formula(terms(as.formula(arguments[2]), data = frame))
tol <- as.numeric(arguments[4])
conditional <- function(method) {
  library(survival)
  -clogit(update(formula, . ~ . + strata(g)), frame, method = method, eps = tol, toler.chol = tol * 1e-3)$loglik[2]
}
estimating <- function() { # The rows are sorted by cluster, as it needs.
  control <- geepack::geese.control(epsilon = tol)
  fit <- geepack::geeglm(formula, binomial, frame, id = a, waves = b, corstr = arguments[3], control = control)
  coef(fit) / sqrt(diag(vcov(fit)))
}
smooth <- function(threads) mgcv::bam(formula, binomial, frame, discrete = TRUE, nthreads = threads)$deviance / 2
prepared <- switch(arguments[3], # Not timed.
  svyglm = survey::svydesign(~unit, strata = ~stratum, weights = ~w, nest = TRUE, data = frame),
  replicates = survey::svrepdesign(repweights = "rep[0-9]+", weights = ~w, data = frame, type = "ACS", mse = TRUE),
  marginaleffects = glm(formula, binomial, frame),
  validate = rms::lrm(formula, frame, x = TRUE, y = TRUE)
)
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
  clmm = function() {
    ranked <- transform(frame, y = ordered(y), a = factor(a), b = factor(b))
    -summary(ordinal::clmm(formula, data = ranked, control = ordinal::clmm.control(rel.tol = tol)))$logLik
  },
  clogit = function() conditional("exact"),
  breslow = function() conditional("breslow"), # The same likelihood, where each set has one event.
  feglm = function() {
    fit <- fixest::feglm(formula, frame, binomial, fixef = c("a", "b"), cluster = "a", glm.tol = tol,
                         fixef.tol = min(tol, 1e-2), nthreads = 0, lean = TRUE, notes = FALSE)
    fit$deviance / 2
  },
  glmer = function() {
    control <- lme4::glmerControl("nloptwrap", optCtrl = list(xtol_abs = tol, ftol_abs = tol), calc.derivs = FALSE)
    -summary(lme4::glmer(formula, frame, binomial, control))$logLik
  },
  glmmTMB = function() {
    control <- glmmTMB::glmmTMBControl(optCtrl = list(rel.tol = tol), parallel = parallel::detectCores())
    -summary(glmmTMB::glmmTMB(formula, frame, binomial, control = control))$logLik
  },
  svyglm = function() {
    fit <- survey::svyglm(formula, prepared, family = quasibinomial, control = list(epsilon = tol))
    fit$deviance / 2 * mean(frame$w) # It scales the weights to a mean of 1.
  },
  replicates = function() survey::svyglm(formula, prepared, family = quasibinomial)$deviance / 2 * mean(frame$w),
  marginaleffects = function() nrow(marginaleffects::avg_slopes(prepared)),
  validate = function() nrow(rms::validate(prepared, B = 200)),
  bam = function() smooth(parallel::detectCores()),
  serial_bam = function() smooth(1),
  exchangeable = estimating,
  ar1 = estimating,
  logistf = function() {
    control <- logistf::logistf.control(lconv = tol, gconv = tol, xconv = tol)
    # 1e-4 is the default of firthmodels, and looser than logistf's own.
    profile <- logistf::logistpl.control(lconv = 1e-4, xconv = 1e-4)
    coef(logistf::logistf(formula, frame, control = control, plcontrol = profile))
  }
)
report(arguments[5], fit)
