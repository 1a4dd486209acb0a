"""What a context's unlabelled rows show of its class mix. No sign is the number of rows."""

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from ctxnorm.strategies.adjusting.class_shares import membership

SIGNS = ("agreement", "safe_gap", "bold_gap", "bold_doubt", "strain", "spread", "distance")
# So that one hopeless row, or one empty class, does not make a sign infinite.
_FLOOR = 0.01
# In deviations, beyond which a feature counts no further. It keeps a wild cell from deciding.
_FARTHEST = 5.0


class MixSigns:
    """Learns from labelled rows without gaps. Every context and class code needs a row."""

    def __init__(self, X: np.ndarray, contexts: np.ndarray, classes: np.ndarray) -> None:
        sizes = np.bincount(classes)
        self.mix, self.center = sizes / len(X), X.mean(axis=0)
        self.n_rows, widths = len(X), np.ptp(X, axis=0)
        # In two steps, so that the squares of huge units stay finite.
        self.unit = np.where(widths > 0, widths, np.inf)
        deviation = ((X - self.center) / self.unit).std(axis=0)
        self.unit *= np.where(widths > 0, deviation, 1)
        points = (X - self.center) / self.unit
        self.means = membership(classes) @ points / sizes[:, None]
        self.relevance = self.mix @ self.means**2
        self.noise = np.sqrt(np.maximum(1 - self.relevance, _FLOOR))

    def of(
        self, X: np.ndarray, codes: np.ndarray, safe: np.ndarray, bold: np.ndarray
    ) -> pd.DataFrame:
        """A row for each context, from the probabilities of the two answers. Without `distance`."""
        sizes = np.bincount(codes)[:, None]
        means = membership(codes) / sizes
        chosen = np.eye(len(self.mix))[bold.argmax(axis=1)]
        points = (X - self.center) / self.unit
        left = np.clip(
            points - pd.DataFrame(points).groupby(codes).median().to_numpy()[codes],
            -_FARTHEST,
            _FARTHEST,
        )
        variances = (means @ left**2 - (means @ left) ** 2) * sizes / np.maximum(sizes - 1, 1)
        weights = self.relevance / max(self.relevance.sum(), _FLOOR)
        return pd.DataFrame(
            {
                "agreement": means @ (safe.argmax(axis=1) == bold.argmax(axis=1)),
                "safe_gap": np.abs(means @ safe - self.mix).sum(axis=1) / 2,
                "bold_gap": np.abs(means @ chosen - self.mix).sum(axis=1) / 2,
                "bold_doubt": means @ (1 - bold.max(axis=1)),
                "strain": means @ np.log(safe.max(axis=1) / ((safe * chosen).sum(axis=1) + _FLOOR)),
                "spread": np.log(variances + _FLOOR) @ weights,
            }
        )

    def distances(self, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """How far each context's mean lies from every mix of the class means, beyond chance.

        It is the root mean square over the features, in deviations within a class.
        """
        sizes = np.bincount(codes)
        points = (X - self.center) / self.unit
        medians = pd.DataFrame(points).groupby(codes).median().to_numpy()[codes]
        centers = membership(codes) @ np.clip(points, medians - _FARTHEST, medians + _FARTHEST)
        squares = []
        for center in centers / sizes[:, None]:
            gaps = ((self.means - center) / self.noise).T / len(center) ** 0.5
            # With a last row that asks the weights to sum to 1, this finds the nearest mix.
            weights = nnls(np.vstack([gaps, np.ones(len(self.mix))]), np.append(0 * center, 1))[0]
            squares.append(((gaps @ weights / max(weights.sum(), 1e-300)) ** 2).sum())
        return np.asarray(np.sqrt(np.maximum(squares - self._chance(sizes), 0)))

    def _chance(self, sizes: np.ndarray) -> np.ndarray:
        """Two standard errors of the two means, squared: features may all err together."""
        return np.asarray(4 * (1 / sizes + 1 / self.n_rows))
