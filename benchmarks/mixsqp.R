# Fit the mixing distribution of unit normals on 1,000 bins, with atoms on a grid of 300.
# Reads a file of doubles; prints the best of three times, then the atoms and the weights.
path <- commandArgs(TRUE)[1]
w <- readBin(path, "double", file.size(path) / 8)
loadNamespace("mixsqp") -> ignored
fit <- function() {
  width <- diff(range(w)) / 1000
  counts <- tabulate(pmin(floor((w - min(w)) / width) + 1, 1000), 1000)
  centres <- (min(w) + (1:1000 - 0.5) * width)[counts > 0]
  atoms <- seq(min(w), max(w), length.out = 300)
  table <- dnorm(outer(centres, atoms, "-"))
  c(atoms, mixsqp::mixsqp(table, counts[counts > 0], control = list(verbose = FALSE))$x)
}
seconds <- min(replicate(3, system.time(fit())[["elapsed"]]))
cat(format(c(seconds, fit()), digits = 15), sep = "\n")
