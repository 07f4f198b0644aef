# The best of five times of robustbase's covMcd, on a file of float64 rows with so many columns.
arguments <- commandArgs(trailingOnly = TRUE)
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
X <- matrix(values, ncol = as.integer(arguments[2]), byrow = TRUE)
cat(min(replicate(5, system.time(robustbase::covMcd(X))[["elapsed"]])))
