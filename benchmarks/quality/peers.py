"""Intervals from MAPIE and crepes, each round scikit-learn's default gradient boosting."""

import logging

import numpy as np
import pandas as pd
from crepes import ConformalRegressor
from crepes.extras import DifficultyEstimator
from mapie import regression
from sklearn.ensemble import HistGradientBoostingRegressor

CALIBRATION_SHARE = 0.25
logging.disable(logging.INFO)  # MAPIE logs every crossing of quantiles.


def encode(features):
    """A matrix for boosting, which of its columns are categories, and a matrix for neighbours."""
    codes, indicators = {}, []
    for name, column in features.items():
        if not pd.api.types.is_numeric_dtype(column):
            dates = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True)
            if dates.isna().any():
                common = column.value_counts().index[:254]
                codes[name] = common.get_indexer(column) % 255
                indicators += [column == value for value in common[:20]]
                continue
            column = (dates - dates.min()).dt.total_seconds()
        codes[name] = column
        indicators.append(column.fillna(column.median()))
    categorical = [isinstance(column, np.ndarray) for column in codes.values()]
    return pd.DataFrame(codes).to_numpy(float), categorical, np.array(indicators, float).T


def boosting(categorical, **params):
    return HistGradientBoostingRegressor(categorical_features=categorical, random_state=0, **params)


def intervals(features, target, labelled, unseen, level):
    """Each peer's lower and upper bounds for the unseen rows."""
    x, categorical, points = encode(features)
    held = round(len(labelled) * CALIBRATION_SHARE)
    fit, calibration = labelled[held:], labelled[:held]
    model = boosting(categorical).fit(x[fit], target[fit])

    split = regression.SplitConformalRegressor(model, level)
    split.conformalize(x[calibration], target[calibration])
    cqr = regression.ConformalizedQuantileRegressor(boosting(categorical, loss="quantile"), level)
    cqr.fit(x[fit], target[fit]).conformalize(x[calibration], target[calibration])
    cross = regression.CrossConformalRegressor(boosting(categorical), level, random_state=0)
    cross.fit_conformalize(x[labelled], target[labelled])
    found = {
        "MAPIE split": _bounds(split, x[unseen]),
        "MAPIE CQR": _bounds(cqr, x[unseen]),
        "MAPIE CV+": _bounds(cross, x[unseen]),
    }

    residuals = target - model.predict(x)
    difficulty = DifficultyEstimator().fit(points[fit], residuals=residuals[fit], scaler=True)
    normalised = ConformalRegressor().fit(
        residuals[calibration], sigmas=difficulty.apply(points[calibration])
    )
    found["crepes kNN"] = normalised.predict_int(
        model.predict(x[unseen]), sigmas=difficulty.apply(points[unseen]), confidence=level
    )
    return {name: np.sort(bounds, axis=1).T for name, bounds in found.items()}


def _bounds(regressor, x):
    batches = np.array_split(x, len(x) // 500 + 1)  # CV+ builds a rows × rows array.
    return np.concatenate([regressor.predict_interval(batch)[1][:, :, 0] for batch in batches])
