"""The bundled data sets. datasets/README.md gives their origin and credit."""

import hashlib
import io
from pathlib import Path

import pandas as pd

__all__ = ["load_hepatitis", "load_iris", "load_penguins", "load_peterson_barney", "load_vowel"]

_IN_WHEEL = Path(__file__).with_name("_datasets")
_IN_CHECKOUT = Path(__file__).parents[1] / "datasets"


def load_vowel() -> pd.DataFrame:
    """Deterding's vowels: 990 rows of split, speaker, sex, f1 to f10 and the class, vowel.

    Returns
    -------
    table : DataFrame of shape (990, 14)
        Each of 15 speakers says 11 vowels six times. The context is ``speaker``, and ``split``
        marks 8 speakers as "train" and 7 as "test".

    References
    ----------
    .. [1] P. Turney (1993). "Robust classification with context-sensitive features".
       Proceedings of IEA/AIE-93, 268-276.
    """
    return _load("vowel.csv")


def load_hepatitis() -> pd.DataFrame:
    """Gong's hepatitis patients: 155 rows of age, sex, 17 features with gaps, and class.

    Returns
    -------
    table : DataFrame of shape (155, 20)
        ``class`` is "die" or "live". The paper takes ``age`` as the context.

    References
    ----------
    .. [1] P. Turney (1993). "Robust classification with context-sensitive features".
       Proceedings of IEA/AIE-93, 268-276.
    """
    return _load("hepatitis.csv")


def load_penguins() -> pd.DataFrame:
    """Palmer penguins: 344 rows of species, island, four measurements, sex and year, with gaps.

    Returns
    -------
    table : DataFrame of shape (344, 8)
        The class is ``species``. Its mix differs by ``island``, so normalizing by island hurts.
    """
    return _load("penguins.csv")


def load_peterson_barney() -> pd.DataFrame:
    """Peterson and Barney's vowels: 1,520 rows of speaker, type, sex, f0 to f3 in Hz, and vowel.

    Returns
    -------
    table : DataFrame of shape (1520, 8)
        Each of 76 speakers says 10 vowels twice. The class is ``vowel``, and the context is
        ``speaker``, or ``type``: man, woman or child.

    References
    ----------
    .. [1] G. E. Peterson and H. L. Barney (1952). "Control methods used in a study of the
       vowels". Journal of the Acoustical Society of America 24(2), 175-184.
    """
    return _load("peterson_barney.csv")


def load_iris() -> pd.DataFrame:
    """Anderson's irises: 150 rows of sepal and petal length and width in cm, and species.

    Returns
    -------
    table : DataFrame of shape (150, 5)
        The class is ``species``. There is no context.
    """
    from sklearn import datasets

    iris = datasets.load_iris()
    names = [name.removesuffix(" (cm)").replace(" ", "_") for name in iris.feature_names]
    return pd.DataFrame(iris.data, columns=names).assign(species=iris.target_names[iris.target])


def _load(name: str) -> pd.DataFrame:
    folder = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
    content = (folder / name).read_bytes()
    checksums = (folder / "SHA256SUMS").read_text(encoding="utf-8").splitlines()
    if f"{hashlib.sha256(content).hexdigest()}  {name}" not in checksums:
        raise OSError(f"{folder / name} differs from its checksum: install ctxnorm again.")
    return pd.read_csv(io.BytesIO(content))
