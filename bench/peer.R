# Usage: Rscript peer.R DATA.csv MODEL (kfold | loo). Prints the total elpd.
suppressMessages(library(rstanarm))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
options(mc.cores = length(parallel::mcaffinity()))
set.seed(1)

# Each intercept is an ordinary column, since rstanarm would put its prior on a centred one.
data$one <- 1
fit <- switch(arguments[2],
  roaches_poisson = stan_glm(
    y ~ 0 + one + I(roach1 / 100) + treatment + senior + offset(log(exposure2)),
    data = data, family = poisson, prior = normal(0, c(5, 2.5, 2.5, 2.5)), refresh = 0
  ),
  wells = stan_glm(
    y ~ 0 + one + I(dist / 100) + arsenic,
    data = data, family = binomial, prior = normal(0, 1), refresh = 0
  )
)
result <- if (arguments[3] == "kfold") kfold(fit, K = nrow(data)) else loo(fit, k_threshold = 0.7)
cat("\n", format(result$estimates[1, 1], digits = 10), "\n")
