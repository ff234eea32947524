"""The peers and their settings. Where the fastest setting depends on the data, each one is its own peer."""

from dataclasses import replace

from benchmarks.processes import Solver

CLARABEL_FAER = Solver("CVXPY Clarabel faer", "plain_cvxpy.solve", {"solver": "CLARABEL", "method": "faer"}, 5)
CLARABEL_QDLDL = Solver("CVXPY Clarabel qdldl", "plain_cvxpy.solve", {"solver": "CLARABEL", "method": "qdldl"}, 5)
SCS = Solver("CVXPY SCS", "plain_cvxpy.solve", {"solver": "SCS"}, 4)
ECOS = Solver("CVXPY ECOS", "plain_cvxpy.solve", {"solver": "ECOS"}, 4)
CVXPY_DEFAULTS = Solver("CVXPY at its defaults", "plain_cvxpy.solve")

GLMNET = Solver("glmnet", "glmnet", {}, 7, "R")
GLMNET_NAIVE = replace(GLMNET, name="glmnet naive", options={"type.gaussian": "naive"})
GLMNET_COVARIANCE = replace(GLMNET, name="glmnet covariance", options={"type.gaussian": "covariance"})
GLMNET_BOUND = replace(GLMNET, name="glmnet modified Newton", options={"type.logistic": "modified.Newton"})
CV_GLMNET = replace(GLMNET_COVARIANCE, name="cv.glmnet")
CV_GLMNET_GLM = replace(GLMNET, name="cv.glmnet")
GLMNET_GROUPED = replace(GLMNET, options={"type.multinomial": "grouped"})

ADELIE = Solver("adelie", "adelie_paths.naive", {}, 7, "adelie")
ADELIE_COVARIANCE = Solver("adelie covariance", "adelie_paths.covariance", {}, 7, "adelie")

SKLEARN_PATH = Solver("scikit-learn lasso_path", "scikit_learn.path", {}, 4)
SKLEARN_CV = Solver("scikit-learn LassoCV", "scikit_learn.cross_validate", {}, 3)
SKLEARN_LASSO = Solver("scikit-learn Lasso", "scikit_learn.lasso", {"precompute": False}, 3)
SKLEARN_LASSO_GRAM = Solver("scikit-learn Lasso, Gram", "scikit_learn.lasso", {"precompute": True}, 3)
LIBLINEAR = Solver("scikit-learn liblinear", "scikit_learn.logistic", {"solver": "liblinear"}, 4)
SAGA = Solver("scikit-learn saga", "scikit_learn.logistic", {"solver": "saga"}, 3)
SKLEARN_SIMPLEX = Solver("scikit-learn highs-ds", "scikit_learn.quantile", {"solver": "highs-ds"})
SKLEARN_INTERIOR = Solver("scikit-learn highs-ipm", "scikit_learn.quantile", {"solver": "highs-ipm"})

QUANTREG_PFN = Solver("quantreg pfn", "quantreg", {"method": "pfn"}, 2, "R")
QUANTREG_PFNB = Solver("quantreg pfnb", "quantreg", {"method": "pfnb"}, 2, "R")
QUANTREG_FN = Solver("quantreg fn", "quantreg", {"method": "fnb"}, 2, "R")
QUANTREG_SFN = Solver("quantreg sfn", "quantreg", {"method": "sfn"}, 3, "R")
QUANTREG_BR = Solver("quantreg br", "quantreg", {"method": "br"}, None, "R")
QUANTREG_LASSO = Solver("quantreg lasso", "quantreg", {"method": "lasso"}, 3, "R")

CELER = Solver("celer", "specialists.celer_lasso", {}, 4)
SKGLM = Solver("skglm", "specialists.skglm_sparse_group", {}, 4)
STATSMODELS = Solver("statsmodels", "specialists.statsmodels_quantile", {}, 3)
CONDAT_2013 = Solver("tvdcondat2013 tvd_2013", "specialists.condat", {"function": "tvd_2013"})
CONDAT_2017 = Solver("tvdcondat2013 tvd_2017", "specialists.condat", {"function": "tvd_2017"})

COXNET = Solver("scikit-survival", "specialists.coxnet", {}, 9)
GLUM = Solver("glum", "specialists.glum_path", {}, 4)
SORTEDL1 = Solver("sortedl1", "specialists.sortedl1_path", {}, 4)
PROX_TV = tuple(
    Solver(f"prox-tv {method}", "specialists.prox_tv_image", {"method": method}, 6)
    for method in ("dr", "kolmogorov", "yang", "pd")
)

# These only check the answer, in workloads that are timed against something else.
REFERENCE = Solver("CVXPY as the reference", "plain_cvxpy.reference")
SLOPE_REFERENCE = Solver("sortedl1 as the reference", "specialists.sortedl1_path", {"tol": 1e-8})
