"""Turney's (1993) figures. They are shown beside ours, and nothing is computed from them."""

#: Accuracy by (classifier, variant). Variants whose figure we have not seen are absent.
Published = dict[tuple[str, str], float]

VOWEL: Published = {
    ("nn", "none"): 0.56,
    ("nn", "weight"): 0.58,
    ("nn", "expand"): 0.55,
    ("nn", "normalize"): 0.58,
    ("nn", "normalize+weight+expand"): 0.66,
    ("cascade", "none"): 216 / 462,
    ("cascade", "normalize+weight+expand"): 236 / 462,
}

HEPATITIS: Published = {
    ("nn", "none"): 0.71,
    ("nn", "weight"): 0.71,
    ("nn", "expand"): 0.71,
    ("nn", "normalize"): 0.83,
    ("nn", "normalize+weight+expand"): 0.84,
}
