# robustbase's lmrob on a file of float64 rows, (X, y), that holds some samples of one size.
# For each sample it prints the best time of so many runs, and then the coefficients.
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[2:4])
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
table <- matrix(values, ncol = sizes[2] + 1, byrow = TRUE)
set.seed(0)
for (first in seq(1, nrow(table), sizes[1])) {
  rows <- first:(first + sizes[1] - 1)
  X <- table[rows, 1:sizes[2]]
  y <- table[rows, sizes[2] + 1]
  seconds <- Inf
  for (run in 1:sizes[3]) {
    seconds <- min(seconds, system.time(fit <- robustbase::lmrob(y ~ X), gcFirst = FALSE)[["elapsed"]])
  }
  cat(seconds, coef(fit), "\n")
}
