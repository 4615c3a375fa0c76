"""MODEL FILE: what `logitkit predict` prints, by a pickled pipeline."""

import pickle
import sys
from pathlib import Path

import pandas as pd

model = pickle.loads(Path(sys.argv[1]).read_bytes())
pd.DataFrame(model.predict_proba(pd.read_csv(sys.argv[2])), columns=model.classes_).to_csv(sys.stdout)
