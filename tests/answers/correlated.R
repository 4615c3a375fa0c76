# Rscript correlated.R > correlated.json: estimating equations on geepack's own tables, for test_against_geepack.py.
library(geepack)

figures <- function(formula, rows, structure) {
  rows <- rows[order(rows$id, rows$time), ]
  fit <- geeglm(formula, binomial, rows, id = id, waves = time, corstr = structure,
                control = geese.control(epsilon = 1e-12, maxit = 200))
  count <- length(unique(rows$id))
  list(coef = unname(coef(fit)), std_err = unname(sqrt(diag(vcov(fit)) * count / (count - 1))),
       correlation = unname(fit$geese$alpha))
}

# Ohio's children have all four visits. Many of Muscatine's miss one or two of three, some the middle one.
ohio <- transform(ohio, time = age)
muscatine <- transform(na.omit(muscatine), time = occasion, gender = as.character(gender))
each <- function(formula, rows, structures) sapply(structures, figures, formula = formula, rows = rows, simplify = FALSE)

cat(jsonlite::toJSON(list(
  made_with = sapply(c("base", "geepack"), function(name) format(packageVersion(name)), simplify = FALSE),
  ohio = each(resp ~ age + smoke, ohio, c("exchangeable", "ar1", "unstructured")),
  muscatine = each(numobese ~ gender + age, muscatine, c("exchangeable", "ar1"))
), auto_unbox = TRUE, digits = NA, pretty = TRUE), "\n")
