# The process in which glmnet and quantreg run. The protocol is described in ../worker.py.

reply <- function(...) {
  cat("\n@@", jsonlite::toJSON(list(...), auto_unbox = TRUE, digits = NA), "\n", sep = "")
  flush(stdout())
}

timed <- function(work) {
  reply(started = TRUE)
  start <- Sys.time()
  force(work)
  reply(seconds = as.numeric(Sys.time()) - as.numeric(start))
  work
}

load_problem <- function(folder) {
  doubles <- function(name) {
    file <- file.path(folder, name)
    readBin(file, "double", file.size(file) / 8)
  }
  problem <- jsonlite::fromJSON(file.path(folder, "problem.json"))
  X <- if (problem$layout %in% c("csc", "csr")) {
    Matrix::sparseMatrix(
      i = doubles("indices"), p = doubles("indptr"), x = doubles("data"), dims = problem$shape, index1 = FALSE
    )
  } else {
    matrix(doubles("X"), problem$shape[1])
  }
  c(problem, list(folder = folder, X = X, y = doubles("y"), lams = doubles("lams")))
}

# Each returns intercepts with the class varying fastest, and coefficients by class, then column, then point.
solvers <- list(
  glmnet = function(problem, tol, ...) {
    family <- switch(problem$loss, squared = "gaussian", logistic = "binomial", problem$loss)
    if (family == "cox") problem$y <- matrix(problem$y, ncol = 2, dimnames = list(NULL, c("time", "status")))
    call <- function(fitter, ...) {
      fitter(problem$X, problem$y, family = family, lambda = problem$lams, offset = problem$offset,
             standardize = FALSE, ...)
    }
    fit_with <- if ("control" %in% names(formals(glmnet::glmnet))) { # where glmnet 5 takes its tolerance
      to_the_end <- if (family == "cox" || nzchar(problem$study)) list(fdev = 0, devmax = 1, maxit = 1e7)
      function(...) call(..., control = c(list(thresh = tol), to_the_end))
    } else {
      function(...) call(..., thresh = tol)
    }
    note <- ""
    if (problem$n_folds > 0) {
      search <- timed(fit_with(glmnet::cv.glmnet, foldid = (seq_along(problem$y) - 1) %% problem$n_folds + 1, ...))
      fit <- search$glmnet.fit
      note <- paste("chose \u03bb number", search$index[1])
    } else {
      fit <- timed(fit_with(glmnet::glmnet, ...))
    }
    if (length(fit$lambda) < length(problem$lams)) stop("glmnet did not finish the path")
    by_class <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
    if (family == "cox") fit$a0 <- 0 * fit$lambda
    list(intercepts = as.matrix(fit$a0), coefs = do.call(rbind, lapply(by_class, as.vector)), note = note)
  },
  quantreg = function(problem, method, tol = NULL) {
    fitter <- getExportedValue("quantreg", paste0("rq.fit.", method))
    X <- cbind(1, problem$X)
    settings <- list(tau = problem$tau)
    settings$eps <- tol
    if (method == "lasso") settings$lambda <- 2 * nrow(X) * problem$lams
    if (method == "sfn") {
      X <- SparseM::as.matrix.csr(as.matrix(X))
      settings <- list(tau = problem$tau, control = list(small = tol))
    }
    set.seed(1) # the screening methods draw a subsample
    coef <- timed(do.call(function(...) fitter(X, problem$y, ...), settings))$coefficients
    list(intercepts = coef[1], coefs = coef[-1], note = "")
  }
)

serve <- function(request) {
  package <- request[["function"]]
  if (!requireNamespace(package, quietly = TRUE)) {
    return(reply(error = sprintf("missing (%s)", package)))
  }
  if (!identical(problem$folder, request$folder)) problem <<- load_problem(request$folder)
  solution <- suppressWarnings(do.call(function(...) solvers[[package]](problem, ...), request$options))
  if (request$save) {
    for (name in c("intercepts", "coefs")) writeBin(as.double(solution[[name]]), file.path(request$folder, name))
  }
  reply(scale = 1, excused = 0, note = solution$note)
}

problem <- NULL
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  if (!requireNamespace("jsonlite", quietly = TRUE)) {
    cat('\n@@{"error": "missing (jsonlite)"}\n')
    flush(stdout())
    next
  }
  tryCatch(
    serve(jsonlite::fromJSON(line)),
    error = function(e) reply(error = "failed", details = paste0(conditionMessage(e), "\n"))
  )
}
