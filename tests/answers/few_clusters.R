# Rscript few_clusters.R > few_clusters.json: CR2 on the table of designs.json, for test_designs.py.
library(clubSandwich)
rows <- as.data.frame(jsonlite::fromJSON("designs.json")$rows)
rows$site <- 3 * rows$stratum + rows$unit

# The last step of the fit is least squares on rows scaled by the root of their curvature.
figures <- function(formula) {
  fit <- glm(formula, binomial, rows, control = list(epsilon = 1e-15))
  root <- sqrt(fitted(fit) * (1 - fitted(fit)))
  X <- model.matrix(fit) * root
  scaled <- lm(I(X %*% coef(fit) + (rows$y - fitted(fit)) / root) ~ 0 + X)
  V <- vcovCR(scaled, rows$site, "CR2")
  each <- coef_test(scaled, V)
  weights <- t(replace(numeric(ncol(X)), 2:4, c(1, 2, -1)))
  contrast <- linear_contrast(scaled, V, weights)
  joint <- Wald_test(scaled, constrain_zero(2:4), V, test = "HTZ")
  list(std_err = each$SE[2:4], df = each$df_Satt[2:4], contrast = list(lower = contrast$CI_L, upper = contrast$CI_U),
       joint = list(statistic = joint$Fstat, p_value = joint$p_val))
}

cat(jsonlite::toJSON(list(
  made_with = sapply(c("base", "clubSandwich"), function(name) format(packageVersion(name)), simplify = FALSE),
  plain = figures(y ~ x + arm), with_indicators = figures(y ~ x + arm + factor(site))
), auto_unbox = TRUE, digits = NA, pretty = TRUE), "\n")
