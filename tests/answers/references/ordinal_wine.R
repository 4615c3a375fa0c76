# Rscript ordinal_wine.R: writes the two files of that name, from ordinal::clm and numerical derivatives.
library(ordinal)
data(wine)
wine$score <- as.integer(wine$rating)
wine$judge <- as.integer(wine$judge)
wine$bottle <- as.integer(wine$bottle)
terms <- c("temp[T.warm]", "contact[T.yes]", "bottle", "temp[T.warm]:bottle")

reference <- function(what, options, robust) {
  fit <- clm(rating ~ temp + contact + bottle + temp:bottle + offset(shift), data = transform(wine, shift = judge / 8),
             control = clm.control(gradTol = 1e-13, relTol = 1e-14))
  design <- function(rows) model.matrix(~ temp + contact + bottle + temp:bottle, rows)[, -1]
  chances <- function(par, rows) {
    below <- plogis(outer(-(design(rows) %*% par[5:8] + rows$judge / 8)[, 1], par[1:4], "+"))
    cbind(below, 1) - cbind(0, below)
  }
  par <- coef(fit)
  slopes <- function(f) numDeriv::jacobian(f, par)
  V <- vcov(fit)
  if (robust) {
    scores <- slopes(function(p) log(chances(p, wine)[cbind(1:72, wine$score)]))
    V <- V %*% crossprod(scores) %*% V * 72 / (72 - 8)
  }
  errors <- function(f) sqrt(diag(slopes(f) %*% V %*% t(slopes(f))))
  log_odds <- function(p) c(t(qlogis(chances(p, wine[1:10, ]))))
  limits <- plogis(log_odds(par) + outer(errors(log_odds), qnorm(c(0.025, 0.975))))
  set <- function(column, level) { rows <- wine; rows[[column]][] <- level; rows }
  effects <- list(
    "temp[T.warm]" = function(p) colMeans(chances(p, set("temp", "warm")) - chances(p, set("temp", "cold"))),
    "bottle" = function(p) {
      density <- dlogis(outer(-(design(wine) %*% p[5:8] + wine$judge / 8)[, 1], p[1:4], "+"))
      colMeans((cbind(0, density) - cbind(density, 0)) * (p[7] + p[8] * (wine$temp == "warm")))
    }
  )
  list(
    what = what, data = list(package = "ordinal", item = "wine"), assign = list(shift = "judge / 8"),
    formula = "rating ~ temp + contact + bottle + temp:bottle", options = c(list(family = "ordinal", offset = "shift"), options),
    made_with = paste0("R ", getRversion(), ": ordinal::clm (", packageVersion("ordinal"), "), numDeriv"), rtol = 1e-7,
    expect = list(
      coef = as.list(setNames(par[5:8], terms)), std_err = as.list(setNames(sqrt(diag(V))[5:8], terms)),
      thresholds = as.list(par[1:4]), threshold_errors = as.list(sqrt(diag(V))[1:4]), log_likelihood = c(logLik(fit)),
      null_deviance = -2 * c(logLik(update(fit, ~ offset(shift), control = clm.control(gradTol = 1e-10)))),
      probability_conf = matrix(t(limits), 10, byrow = TRUE),
      class_effects = lapply(effects, function(f) list(estimate = unname(f(par)), std_err = errors(f)))
    )
  )
}

save <- function(name, ...) jsonlite::write_json(reference(...), name, auto_unbox = TRUE, digits = NA, pretty = TRUE)
save("ordinal_wine.json", "An offset and an interaction, with bands and margins by class.", list(), FALSE)
save("ordinal_wine_robust.json", "The same under HC1 errors.", list(cov = "HC1"), TRUE)
