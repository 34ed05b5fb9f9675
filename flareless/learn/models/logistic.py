"""scikit-learn's logistic regression at the natural event rate, with C = 1/penalty."""

from __future__ import annotations

from collections.abc import Sequence

from sklearn.linear_model import LogisticRegression

from flareless.learn.models.functions import Linear
from flareless.learn.models.ordinal import Ordinal


class Logistic(Ordinal):
    def fit(self, left_out: int | None, penalties: Sequence[float]) -> list[Linear]:
        rows = self._sample.without(left_out)
        x, y, weight = self._sample.x[rows], self._sample.signs[rows], self._sample.weight[rows]
        solver = "newton-cholesky" if x.shape[1] <= 256 else "newton-cg"
        model, path = LogisticRegression(solver=solver, warm_start=True, tol=1e-6, max_iter=500), []
        for penalty in penalties:
            model.set_params(C=1 / penalty).fit(x, y, weight)
            path.append(Linear(model.coef_[0].copy(), model.intercept_.copy()))
        return path
