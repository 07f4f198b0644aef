# Print the seconds that Mclust() takes on each table that the command line names.
suppressMessages(library(mclust))
for (path in commandArgs(trailingOnly = TRUE)) {
  X <- as.matrix(read.table(path))
  cat(system.time(Mclust(X, verbose = FALSE))[["elapsed"]], "\n")
}
