# Reads one R command a line. `measure` answers with one line, by the rules of timing.py.

load_case <- function(path, n, p, quantile) {
  values <- readBin(path, "double", n * (p + 2))
  X <<- matrix(values[seq_len(n * p)], n, p)
  regressors <<- X[, -1, drop = FALSE]
  y <<- values[n * p + seq_len(n)]
  w <<- values[n * (p + 1) + seq_len(n)]
  tau <<- quantile
}

best <- function(call, enough, runs, long) {
  seed <- 1
  times <- NULL
  repeat {
    set.seed(seed)
    began <- unclass(Sys.time())
    answer <- try(call(), silent = TRUE)
    if (inherits(answer, "try-error")) {  # lmrob fails on some seeds, which are not timed
      if ((seed <- seed + 1) > 10) stop(answer)
      next
    }
    times <- c(times, unclass(Sys.time()) - began)
    if (sum(times) >= (if (length(times) < runs) long else enough)) break
  }
  c(min(times), answer)
}

measure <- function(package, call, cap, ...) {
  if (!suppressMessages(requireNamespace(package, quietly = TRUE))) {
    return(cat("skipped: not installed\n"))
  }
  job <- parallel::mcparallel(suppressWarnings(best(call, ...)), silent = TRUE)
  result <- parallel::mccollect(job, wait = FALSE, timeout = cap)
  if (is.null(result)) {
    tools::pskill(job$pid, tools::SIGKILL)
    suppressWarnings(parallel::mccollect(job))
    cat("capped\n")
  } else if (is.null(result[[1]])) {
    cat("failed: crashed\n")
  } else if (is.numeric(result[[1]])) {
    cat("ok", sprintf("%.17g", result[[1]]), "\n")
  } else {
    cat("failed:", substr(gsub("\\s+", " ", result[[1]]), 1, 100), "\n")
  }
}

describe <- function() {
  packages <- intersect(c("quantreg", "MASS", "robustbase"), .packages(all.available = TRUE))
  versions <- paste(packages, sapply(packages, function(name) format(packageVersion(name))))
  blas <- basename(extSoftVersion()[["BLAS"]])
  cat(paste("R", getRversion(), "with", blas), versions, sep = ", ")
  cat("\n")
}

commands <- file("stdin", "r")
while (length(line <- readLines(commands, 1))) {
  eval(parse(text = line))
  flush(stdout())
}
