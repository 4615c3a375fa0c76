# Rscript smooths.R > smooths.json: mgcv's fits to the table of test_smooths.py, on the same knots.
library(mgcv)
n <- 900
state <- 1
uniform <- matrix(replicate(5 * n, (state <<- (48271 * state) %% 2147483647) / 2147483647), n)
rows <- data.frame(x = uniform[, 1], z = uniform[, 2], g = factor(ifelse(uniform[, 3] < 0.5, "a", "b")))
rows$site <- factor(seq_len(n) %% 30)
effects <- qlogis(uniform[1:30, 5]) / 2
latent <- with(rows, 1.5 * sin(6 * x) + 8 * (z - 0.5)^2 * (g == "b") + effects[site] + qlogis(uniform[, 4]))
rows$y <- as.integer(latent > 0.5)
rows$grade <- findInterval(latent, c(-1, 0.5, 2)) + 1
new <- data.frame(x = c(-0.5, 0.1, 0.4, 0.7, 0.95), z = c(0.5, 0.9, 0.1, 0.5, 1.5), g = c("a", "b", "b", "a", "b"), site = "0")

numbers <- function(values) sprintf("[%s]", paste(signif(values, 7), collapse = ", "))
figures <- function(name, formula, family) {
  fit <- gam(formula, family, rows, method = "REML")
  table <- summary(fit)$s.table
  table <- table[rownames(table) != "s(site)", , drop = FALSE]
  found <- predict(fit, new, se.fit = TRUE, exclude = "s(site)")
  sprintf(' "%s": {\n  "edf": %s,\n  "statistic": %s,\n  "logit": %s,\n  "error": %s\n }', name,
          numbers(table[, "edf"]), numbers(table[, "Chi.sq"]), numbers(found$fit), numbers(found$se.fit))
}
cat("{", paste(c(
  figures("binary", y ~ s(x, bs = "cr") + s(z, bs = "cr", k = 6) + g, binomial),
  figures("by", y ~ s(x, bs = "cr") + s(z, bs = "cr", by = g) + g, binomial),
  figures("ordinal", grade ~ s(x, bs = "cr") + s(z, bs = "cr", k = 6) + g, ocat(R = 4)),
  figures("mixed", y ~ s(x, bs = "cr") + s(z, bs = "cr", k = 6) + g + s(site, bs = "re"), binomial)
), collapse = ",\n"), "}\n", sep = "\n")
