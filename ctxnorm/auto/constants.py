"""Every tuned number of auto, with its reason. They come from trials on the benchmark's tables."""

from typing import NamedTuple


class SearchBudget(NamedTuple):
    """How far the search goes."""

    #: The classifiers that follow every choice of steps. The first counts as the simplest.
    learners: tuple[str, ...]
    n_folds: int
    #: Of so few contexts, a fold cannot spare more than one.
    most_contexts_to_leave_out_singly: int
    #: Whether trees, boosting, the aligner and blends are tried where they promise a gain, and
    #: corrections also after the runners-up.
    is_thorough: bool


#: In the full search each fold still trains on four fifths of the rows. The quick one is the
#: least that still tries every kind of correction.
BUDGETS = {
    "full": SearchBudget(("lda", "nn", "qda", "svm", "svm10"), 5, 10, is_thorough=True),
    "quick": SearchBudget(("lda",), 2, 3, is_thorough=False),
}

#: Bounds the time of validation, and leaves an accuracy's error by row under one point.
MOST_VALIDATED_ROWS = 3000
#: Errors are by context, so a sample of large contexts thins their rows rather than take fewer.
FEWEST_SAMPLED_CONTEXTS = 20
#: The shares of its classes that a held-out context's skewed copies keep, from severe to mild.
KEPT_SHARES = (0.2, 0.4, 0.7)
#: The share of each class's rows that its thinned copy keeps: that of the middle skewed one.
THINNED_SHARE = 0.4

#: The gain, in standard errors, needed to use the context at all: a one-sided test at 5%.
FIRST_STEP = 1.65
#: The same for any other complication: the usual rule of one standard error.
FURTHER_STEP = 1.0
#: With times, the future may be unlike every held-out context, so the steady classifier gives way
#: only to one that passes a one-sided t-test at this level.
LEVEL_TO_LEAVE_STEADY = 0.05
#: The loss, in standard errors, that a kind of skew may show. A gate cannot gain there at all.
TOLERATED_HARM = 0.5
#: Three contexts can agree by luck, so every error counts one more whose gain differs by this.
DISSENT = 0.1

#: Two rows give a spread, but cannot tell which of them is odd.
FEWEST_ROWS = 3
#: A context's deviation or class mix is noise with fewer, however few the classes.
FEWEST_ROWS_TO_ESTIMATE = 5
#: A z-score wants a row for each class, but so many do for any number of classes.
ENOUGH_ROWS_TO_NORMALIZE = 10
#: In the median context. A classifier of its own needs more rows than a correction does.
FEWEST_ROWS_TO_SELECT = 30
#: Each costs a column, or a classifier.
MOST_EXPANDED_CONTEXTS = 50
#: Beyond, a covariance for each class would cost more than all other candidates together.
MOST_QUADRATIC_FEATURES = 300
#: An SVM's time grows with the square of its rows.
MOST_SVM_ROWS = 10_000

#: With fewer contexts, each fold would learn how contexts differ from a single one.
FEWEST_CONTEXTS_TO_VALIDATE = 3
#: Without validation, logistic regression is the steadiest under drift. It gives way only to a
#: classifier that is this much more accurate on held-out rows, since the classes are then curved.
CLEAR_LEAD = 0.1
#: In deviations. One or two contexts cannot show how wide another may be, so cells are only capped.
FARTHEST_UNVALIDATED = 3.0
#: Boosting is tried where one tree makes under this many times the best blind pipeline's errors.
TREE_ERRORS = 1.25
#: Its leaves hold 20 rows each.
FEWEST_ROWS_TO_BOOST = 200
#: How many context-blind pipelines get class shifts. The best alone is often not the best then.
BLIND_LEADERS = 2
#: A gate is validated on so many folds of the held-out contexts.
GATE_FOLDS = 8
#: The C of its logistic regression.
GATE_FREEDOM = 1.0

#: A known mix settles most doubts: sharp probabilities make matching nearly an assignment.
MATCHING_SHARPNESS = 8.0
#: So that no context rules a class out, however much the contexts differ.
LEAST_SHRINKAGE = 1.0
#: In deviations, so that the square of a wild cell stays finite.
FARTHEST = 1e12

#: The probability that calibration spreads over all classes, so that labels can undo any answer.
DOUBT = 0.02
#: A labelled row's vote falls with this power of its squared distance, so the nearest decides.
NEARNESS_POWER = 4.0
#: In log-odds: each held-out labelled row that an answer gets right doubles its weight.
WORTH_OF_A_HIT = 0.7
