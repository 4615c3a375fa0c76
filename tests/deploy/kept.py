"""The numbers by which a kept object is known again. The release that pickled it recorded them with this function."""

import numpy as np
import pandas as pd

from tests.deploy.models import quiet, rows


def numbers(kept):
    new = rows()[:3]
    match type(kept).__name__:
        case "Model":
            found = [quiet(kept.predict_proba, new), kept.coef, kept.deviance]
        case "Summary":
            found = [kept.to_dict()["deviance"], len(kept.to_csv().splitlines())]
        case "Evaluation":
            found = [kept.to_dict()["auc"], kept.confusion, *(own.roc[0] for own in kept.by_class.values())]
        case "PenaltyPath":
            found = [kept.coefs, list(map(len, kept.terms))]
        case "LearningCurves":
            found = [kept.table["difference"]]
        case "History" | "Distance":
            found = [kept.loss]
        case "Diagnosis":
            found = [len(kept.aliased), len(kept.separated)]
        case _ if isinstance(kept, pd.DataFrame):
            found = [kept.to_numpy()]
        case _ if isinstance(kept, Exception):
            found = [len(str(kept))]
        case _:
            found = [kept.predict_proba(new[kept.feature_names_in_])]
    assert repr(kept)
    return np.nan_to_num(np.concatenate([np.ravel(np.asarray(each, float)) for each in found]), nan=-1).tolist()
