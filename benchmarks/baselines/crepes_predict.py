"""What a crepes user would write: `crepes_predict.py PREDICTOR TABLE OUTPUT [GROUP]`."""

import pickle
import sys
from pathlib import Path

import pandas as pd

saved, source, output, *group = sys.argv[1:]
predictor = pickle.loads(Path(saved).read_bytes())
parquet = source.endswith(".parquet")
frame = pd.read_parquet(source) if parquet else pd.read_csv(sys.stdin if source == "-" else source)
bins = frame[group[0]].to_numpy() if group else None
frame[["y_lower", "y_upper"]] = predictor.predict_int(
    frame["p"].to_numpy(), bins=bins, confidence=0.9
)
(frame.to_parquet if parquet else frame.to_csv)(output, index=False)
