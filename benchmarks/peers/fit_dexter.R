# One job in dexterMML, run from this folder. The arguments are described in common.R.
# With `full` it computes standard errors, but no scores and no item fit.
source("common.R")
library(dexterMML)

responses <- if (ncol(answers)) {
  as.matrix(answers)
} else {
  with(persons, data.frame(person_id = id, item_id = item, item_score = score))
}
groups <- if (request$job == "pisa") as.character(persons$country)
model <- fit_2pl(responses, group = groups, se = full_output)
estimates <- coef(model)

# It takes no weights, so its deviance on `pisa` is that of another model.
save_deviance(if (is.null(groups)) -2 * as.numeric(logLik(model)) else NA)
