# One job in R's mirt, run from this folder. The arguments are described in common.R.
source("common.R")
library(mirt)

estimate <- function(model, itemtype, ...) {
  mirt(answers, model, itemtype, SE = full_output, verbose = FALSE, ...)
}

correlated <- function(count) mirt.model(dealt(count), COV = matrix(TRUE, count, count))

# Half-point scoring, as a GPCM with its slopes held at the step scores and free (co)variances.
estimate_half_points <- function(model, ...) {
  start <- estimate(model, "gpcm", pars = "values")
  loads <- start$est & grepl("^a\\d+$", start$name)
  start[loads, "value"] <- step_points()[as.character(start$item[loads])]
  start$est <- (start$est & !loads) | startsWith(as.character(start$name), "COV")
  estimate(model, "gpcm", pars = start, ...)
}

estimate_conditioned <- function(covariates) {
  estimate(correlated(3), "Rasch", formula = reformulate(names(covariates)), covdata = covariates)
}

model <- switch(request$job,
  "neps-pcm" = estimate_half_points(1),
  "neps-gpcm" = estimate(1, "gpcm"),
  # From four dimensions on, MH-RM replaces the default EM. Its deviance is a Monte Carlo estimate.
  "neps-4d" = estimate_half_points(correlated(4), method = "MHRM"),
  "conditioning" = estimate_conditioned(columns_like("x")),
  "pisa" = multipleGroup(
    answers, 1,
    group = as.factor(persons$country), survey.weights = persons$weight, itemtype = "gpcm",
    invariance = c("free_means", "free_var", colnames(answers)), verbose = FALSE
  ),
  "census" = estimate(1, "2PL"),
  # The prior on the guessing parameters is irtlang's default.
  "guessing" = estimate("F = 1-60\nPRIOR = (1-60, g, expbeta, 5, 17)", "3PL"),
  "bifactor" = bfactor(answers, max.col(dealt(4)), verbose = FALSE),
  "traits" = estimate(correlated(5), "graded", method = "MHRM"),
  "domains" = estimate(correlated(12), "Rasch", method = "MHRM"),
  "classes" = mdirt(answers, 4, nruns = 10, verbose = FALSE),
  stop("no mirt model for ", request$job)
)

if (full_output) {
  scores <- fscores(model, method = "EAP", full.scores.SE = TRUE)
  item_fit <- itemfit(model, fit_stats = "infit", method = "WLE")
}
save_deviance(-2 * extract.mirt(model, "logLik"))
