"""R2 with column sampling changed after an upgrade."""

import lightgbm
import numpy as np

rng = np.random.RandomState(7)
X = rng.uniform(-2, 2, size=(800, 2))
y = np.cos(2 * X[:, 0]) * 3 + 1.5 * X[:, 1]

print("lightgbm", lightgbm.__version__)
for fraction in (0.3, 0.5, 0.7, 1.0):
    model = lightgbm.LGBMRegressor(colsample_bytree=fraction, n_estimators=40, random_state=7).fit(
        X, y
    )
    print(f"fraction {fraction}: R2 {model.score(X, y)}, importances {model.feature_importances_}")
