"""FILE FORMULA ENGINE TOL: what `logitkit fit` prints, by pandas and statsmodels, then the log loss."""

import sys

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import Logit

file, formula, engine, tol = sys.argv[1:]
frame = pd.read_csv(file, engine=engine)
target = formula.split()[0]
frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
frame = frame.dropna(subset=target)
frame[target] = pd.factorize(frame[target], sort=True)[0]
fit = Logit.from_formula(formula, frame, check_rank=False).fit(disp=0, tol=float(tol))
# Not `fit.summary()`, which would also fit the null model by iteration.
columns = {"coef": fit.params, "std_err": fit.bse, "p": fit.pvalues, "odds_ratio": np.exp(fit.params)}
print(pd.DataFrame(columns).join(np.exp(fit.conf_int())))
print(-fit.llf)
