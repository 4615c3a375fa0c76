# Prints the package's version, the better of two times, and the numbers that `fit` returns.
report <- function(package, fit) {
  seconds <- Inf
  for (run in 1:2) {
    seconds <- min(seconds, system.time(numbers <- fit())[["elapsed"]])
    if (seconds > 10) break
  }
  cat(format(packageVersion(package)), sprintf("%.17g", c(seconds, numbers)))
}
