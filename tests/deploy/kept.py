"""The numbers by which a kept object is known again. The release that pickled it recorded them with this function."""

import numpy as np
import pandas as pd

import logitkit as lk
from tests.deploy.models import new_rows, quiet, rows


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


def answers(kept):
    """From version 3 on: also for new levels and groups, and the tests and limits that rest on the stored inference."""
    new = new_rows().drop([4, 6, 7])
    if not isinstance(kept, lk.Model):
        return {"p": numbers(kept)} | (answers(kept.model_) if hasattr(kept, "model_") else {})
    found = {"new": quiet(kept.predict_proba, new, unseen="nan")}
    if not isinstance(kept, lk.MultiLabelModel) and not kept.alpha:
        found |= {"std_err": kept.std_err, "p_value": kept.p_value, "df": kept.df, "limits": quiet(kept.conf_int)}
    return {name: np.nan_to_num(np.asarray(each, float), nan=-1).ravel().tolist() for name, each in found.items()}
