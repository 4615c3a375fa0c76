# Writes estimands.json: Rscript estimands.R, in this folder.
suppressMessages({library(emmeans); library(marginaleffects); library(survey)})
options(marginaleffects_numDeriv = list(method = "Richardson"))
exact <- glm.control(epsilon = 1e-11, maxit = 100)
births <- MASS::birthwt
births$race <- factor(c("white", "black", "other")[births$race])
rows <- function(table, ...) unname(as.matrix(as.data.frame(table)[c(...)]))
errors <- function(table) rows(table, "estimate", "std.error")
found <- list()

fit <- glm(low ~ smoke * ui + race + lwt, binomial, births, control = exact)
found$risks_covariance <- unname(vcov(avg_predictions(fit, variables = "smoke")))
found$risks_by <- do.call(rbind, lapply(split(births, births$ht), function(part) {
  errors(avg_predictions(fit, part, variables = "smoke"))
}))
found$risks_among <- errors(avg_predictions(fit, variables = "race", newdata = subset(births, age >= 25)))
found$effects <- errors(avg_slopes(fit, variables = c("lwt", "smoke")))
found$effect_by <- errors(avg_comparisons(fit, births, variables = "smoke", by = "ht"))
found$effect_on_smokers <- errors(avg_comparisons(fit, variables = "smoke", newdata = subset(births, smoke == 1)))
found$ratio <- rows(
  avg_comparisons(fit, variables = "smoke", comparison = "lnratioavg", transform = exp),
  "estimate", "conf.low", "conf.high", "p.value"
)
cells <- avg_predictions(fit, variables = c("smoke", "ui"), by = c("smoke", "ui"))
measures <- c("b4 - b3 - b2 + b1 = 0", "log(b4 * b1 / (b3 * b2)) = 0", "(b4 - b3 - b2 + b1) / b1 = 0")
found$interaction <- do.call(rbind, lapply(measures, function(measure) {
  rows(hypotheses(cells, measure), "estimate", "conf.low", "conf.high", "p.value")
}))

# No black mother smokes, and that level is the reference.
fit <- glm(low ~ smoke * race + lwt, binomial, subset(births, race != "black" | smoke == 0), control = exact)
ratios <- contrast(emmeans(fit, ~ smoke | race), "revpairwise", type = "response")
found$empty_cell <- rows(summary(ratios, infer = TRUE), "odds.ratio", "asymp.LCL", "asymp.UCL", "p.value")
grid <- emmeans(fit, ~ smoke * race, at = list(lwt = 120), type = "response")
found$empty_cell_risks <- rows(summary(grid), "prob", "SE", "asymp.LCL", "asymp.UCL")

# A made-up survey. Each row's influence on a risk is through the coefficients, and as one of the mean's terms.
births <- transform(births, w = 1 + bwt %% 5, unit = seq_along(low) %% 30, stratum = seq_along(low) %% 3)
design <- svydesign(~unit, strata = ~stratum, weights = ~w, data = births)
fit <- svyglm(low ~ smoke + lwt + ht, design, family = quasibinomial, influence = TRUE, control = exact)
columns <- function(value) model.matrix(~ smoke + lwt + ht, transform(births, smoke = value))
influences <- sapply(0:1, function(value) {
  p <- plogis(drop(columns(value) %*% coef(fit)))
  share <- births$w / sum(births$w)
  attr(fit, "influence") %*% colSums(share * p * (1 - p) * columns(value)) + share * (p - sum(share * p))
})
found$survey_covariance <- unname(vcov(svytotal(influences / births$w, design)))
jackknife <- withReplicates(as.svrepdesign(design, "JKn", mse = TRUE), function(weights, data) {
  refit <- glm.fit(columns(births$smoke), births$low, weights, family = quasibinomial(), control = exact)
  sapply(0:1, function(value) weighted.mean(plogis(columns(value) %*% coef(refit)), weights))
})
found$survey_jackknife <- unname(cbind(coef(jackknife), SE(jackknife)))

jsonlite::write_json(found, "estimands.json", digits = 12, na = "null", pretty = TRUE)
