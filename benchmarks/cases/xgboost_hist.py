"""The same parameters give another model."""

import numpy as np
import xgboost as xgb

rng = np.random.default_rng(0)
X = rng.standard_t(3, size=(3000, 6))
y = np.where(X[:, 0] > 4, 8.0, 0.0) + X[:, 1] * 0.5 + rng.normal(0, 0.1, 3000)
train, test = xgb.DMatrix(X[:2000], label=y[:2000]), xgb.DMatrix(X[2000:], label=y[2000:])
params = {
    "objective": "reg:squarederror",
    "eval_metric": "rmse",
    "max_depth": 3,
    "eta": 0.1,
    "base_score": 0.0,
}
booster = xgb.train(
    params, train, num_boost_round=60, evals=[(train, "train"), (test, "test")], verbose_eval=10
)
