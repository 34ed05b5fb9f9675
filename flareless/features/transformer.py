"""Image features as a step of a scikit-learn Pipeline."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from flareless.features.bank import FilterBank


class ImageFeatures(TransformerMixin, BaseEstimator):
    """Turns images, which may differ in size, into rows of `FilterBank` features.

    >>> ImageFeatures(np.ones((5, 1, 3, 3)), bias=0.0).fit_transform([np.ones((8, 8)), np.ones((9, 20))]).shape
    (2, 10)
    """

    def __init__(self, filters: Any, bias: float = 100.0, pool: int = 1) -> None:
        self.filters = filters
        self.bias = bias
        self.pool = pool

    def fit(self, X: Any = None, y: Any = None) -> ImageFeatures:
        """Prepare the filters. Nothing is learned from the images."""
        self.bank_ = FilterBank(self.filters, self.bias, self.pool)
        return self

    def transform(self, X: Iterable[Any]) -> NDArray[np.float32]:
        check_is_fitted(self)
        return self.bank_.features_of_each(X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        return np.array([f"image_{index:04d}" for index in range(2 * len(self.filters) * self.pool**2)], object)
