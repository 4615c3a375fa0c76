# Rscript designs.R > designs.json: the table and the figures that test_designs.py holds logitkit against.
set.seed(1)
n <- 240
rows <- data.frame(stratum = rep(1:4, each = 60), unit = sample(3, n, TRUE, c(0.5, 0.3, 0.2)), x = round(rnorm(n), 2),
                   arm = sample(c("a", "b", "c"), n, TRUE), w = round(runif(n, 1, 4), 1))
rows$y <- rbinom(n, 1, plogis(rows$x + (rows$arm == "b") + rnorm(12, sd = 0.5)[3 * rows$stratum - 3 + rows$unit]))
rows <- transform(rows, population = 2 + 2 * stratum, fraction = stratum / 4, alone = ifelse(stratum == 4, 1, unit),
                  whole = ifelse(stratum == 4, 1, 6), pair = unit > 1, single = c(9, stratum[-1]))
options(survey.replicates.mse = TRUE)
library(survey)

figures <- function(design) {
  fit <- svyglm(y ~ x + arm, design, family = quasibinomial, control = list(epsilon = 1e-14))
  list(std_err = unname(SE(fit)), df = fit$df.residual, p_value = regTermTest(fit, ~arm)$p[1])
}
designed <- function(...) svydesign(..., weights = ~w, data = rows)
clustered <- designed(~unit, strata = ~stratum, nest = TRUE)
linearised <- list(
  weights = figures(designed(~1)),
  population = figures(designed(~unit, strata = ~stratum, fpc = ~population, nest = TRUE)),
  fraction = figures(designed(~1, strata = ~stratum, fpc = ~fraction)),
  domain = figures(subset(designed(~unit, strata = ~stratum, fpc = ~population, nest = TRUE), x > -0.5)),
  certainty = figures(designed(~alone, strata = ~stratum, fpc = ~whole, nest = TRUE))
)
options(survey.lonely.psu = "adjust")
linearised$lonely_unit <- figures(designed(~alone, strata = ~stratum, nest = TRUE))
linearised$lonely_row <- figures(designed(~1, strata = ~single))

replicated <- function(design) {
  factors <- unclass(as.matrix(design$repweights))
  c(figures(design), list(domain = figures(subset(design, x > -0.5)), scale = design$scale * design$rscales,
                          factors = unname(factors[!duplicated(rows[c("stratum", "unit")]), ])))
}
paired <- designed(~pair, strata = ~stratum, nest = TRUE)
replicates <- list(
  stratified = replicated(as.svrepdesign(clustered, "JKn")),
  brr = replicated(as.svrepdesign(paired, "BRR")),
  fay = replicated(as.svrepdesign(paired, "Fay", fay.rho = 0.3)),
  bootstrap = replicated(as.svrepdesign(clustered, "subbootstrap", replicates = 12))
)

# Five tables that stand for imputations: in the k-th, every third x is another row's.
imputed <- function(formula) mice::as.mira(lapply(1:5, function(k) {
  gaps <- seq(1, 229, 3)
  rows$x[gaps] <- rows$x[gaps + k]
  glm(formula, binomial, rows, control = list(epsilon = 1e-14))
}))
d1 <- mice::D1(imputed(y ~ x * arm), imputed(y ~ arm))$result

cat(jsonlite::toJSON(list(
  made_with = sapply(c("base", "mice", "survey"), function(name) format(packageVersion(name)), simplify = FALSE),
  rows = rows, linearised = linearised, replicates = replicates, d1 = list(statistic = d1[1], df = d1[2], p_value = d1[4])
), auto_unbox = TRUE, digits = NA, dataframe = "columns"), "\n")
