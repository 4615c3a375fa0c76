# Writes r_bases.json, the reference values for test_bases.py: Rscript r_bases.R > r_bases.json
library(splines)
smooth <- round(exp(2 * sin(1:24 * 1.7)) + (1:24) / 7, 3)
data <- list(smooth = smooth, tied = c(rep(0, 9), rep(3, 8), 1, 2, 4, 5, 5, 8, 13), years = 1990 + (1:24)^2 %% 31)
cases <- list(
  list("smooth", "poly(x, 5)", quote(poly(x, 5))),
  list("years", "poly(x, 4)", quote(poly(x, 4))),
  list("smooth", "bs(x)", quote(bs(x))),
  list("smooth", "bs(x, df=6)", quote(bs(x, df = 6))),
  list("smooth", "bs(x, df=3, degree=1)", quote(bs(x, df = 3, degree = 1))),
  list("smooth", "bs(x, knots=[2, 4], degree=2)", quote(bs(x, knots = c(2, 4), degree = 2))),
  list("tied", "bs(x, df=7)", quote(bs(x, df = 7))),
  list("smooth", "ns(x, 1)", quote(ns(x, 1))),
  list("smooth", "ns(x, 2)", quote(ns(x, 2))),
  list("smooth", "ns(x, 3)", quote(ns(x, 3))),
  list("years", "ns(x, 3)", quote(ns(x, 3))),
  list("smooth", "ns(x, 5)", quote(ns(x, 5))),
  list("years", "ns(x, df=6)", quote(ns(x, df = 6))),
  list("tied", "ns(x, df=4)", quote(ns(x, df = 4))),
  list("smooth", "ns(x, df=3, lower_bound=1, upper_bound=7)", quote(ns(x, df = 3, Boundary.knots = c(1, 7))))
)
row <- function(values) paste0("[", paste(sprintf("%.15g", values), collapse = ", "), "]")
entries <- sapply(cases, function(case) {
  x <- data[[case[[1]]]]
  basis <- suppressWarnings(eval(case[[3]]))
  shares <- c(0, 0.03, 0.2, 0.45, 0.7, 0.95, 1, if (!inherits(basis, "bs")) c(-0.5, 1.5))
  at <- min(x) + shares * diff(range(x))
  columns <- paste(apply(predict(basis, at), 2, row), collapse = ",\n   ")
  sprintf(' {"term": "%s",\n  "x": %s,\n  "at": %s,\n  "columns": [\n   %s]}', case[[2]], row(x), row(at), columns)
})
cat(sprintf('{"made_with": "%s", "cases": [\n%s\n]}\n', R.version.string, paste(entries, collapse = ",\n")))
