"""MODEL FILE: fit the penguins model as a scikit-learn pipeline, and pickle it."""

import pickle
import sys
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

frame = pd.read_csv(sys.argv[2]).dropna()
encode = make_column_transformer((OneHotEncoder(), ["species"]), (StandardScaler(), ["bill_length_mm", "body_mass_g"]))
model = make_pipeline(encode, LogisticRegression()).fit(frame.drop(columns="sex"), frame["sex"])
Path(sys.argv[1]).write_bytes(pickle.dumps(model))
