"""A stand-in for the paper's gas-turbine experiment, on NASA's simulated turbofan engines."""

import argparse
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ctxnorm import ablate
from ctxnorm.core.messages import collect_warnings
from ctxnorm.report.style import BLUE, GREY, VERMILION, figure_files, new_figure, styled

RESULTS = Path(__file__).resolve().parents[1] / "results"
SOURCE = (
    'train_FD002.txt is in the "Turbofan Engine Degradation Simulation" data set (C-MAPSS; Saxena, '
    "Goebel, Simon and Eklund, 2008) of NASA's Prognostics Data Repository:\n"
    "https://www.nasa.gov/intelligent-systems-division/discovery-and-systems-health/pcoe/"
    "pcoe-data-set-repository/"
)
COLUMNS = [
    *("unit", "cycle", "altitude", "mach", "tra", "T2", "T24", "T30", "T50", "P2", "P15", "P30"),
    *("Nf", "Nc", "epr", "Ps30", "phi", "NRf", "NRc", "BPR", "farB", "htBleed", "Nf_dmd"),
    *("PCNfR_dmd", "W31", "W32"),
]
FEATURES = [
    *("T24", "T30", "T50", "P30", "Nf", "Nc", "Ps30", "phi", "NRf", "NRc", "BPR", "htBleed"),
    *("W31", "W32"),
]
CONTEXT = ["T2", "P2", "mach", "tra"]
HEALTHY = "healthy"
#: The healthy share of the second test set.
MOSTLY = 0.9

# Rows and engines of train_FD002.txt. Its sister files have the same columns.
_SIZE = (53_759, 260)
_BASELINE_ENGINES = 20
_COLD_ALTITUDE = 22.5
_SCORES = ["correct", "total", "accuracy", "balanced_accuracy", "ci_low", "ci_high", "note"]

Splits = list[tuple[np.ndarray, np.ndarray]]


class Engines(NamedTuple):
    rows: pd.DataFrame  # to classify, with the columns "state" and "side"
    baseline: pd.DataFrame  # healthy rows of other engines


def read_fleet(path: Path) -> pd.DataFrame:
    """NASA's train_FD002.txt, plain or gzipped. Any other file raises a ValueError."""

    def wrong_file(problem: str) -> ValueError:
        return ValueError(f"{str(path)!r} is not NASA's train_FD002.txt: {problem}.")

    try:
        fleet = pd.read_csv(path, sep=r"\s+", header=None, dtype=float)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"Cannot read {str(path)!r}: {reason}.") from None
    except ValueError:
        raise wrong_file("that holds only numbers between spaces, with no header") from None
    if fleet.shape[1] != len(COLUMNS):
        raise wrong_file(f"it has {fleet.shape[1]} columns, not {len(COLUMNS)}")
    fleet.columns = COLUMNS
    if not (is_whole := np.isfinite(fleet).all(axis=1)).all():
        raise wrong_file(f"its row {is_whole.idxmin() + 1} lacks a number")
    if (size := (len(fleet), fleet["unit"].nunique())) != _SIZE:
        counts = "{:,} rows of {} engines"
        raise wrong_file(f"it has {counts.format(*size)}, not {counts.format(*_SIZE)}")
    return fleet


def choose_rows(fleet: pd.DataFrame) -> Engines:
    """Three states of wear, on two sides that share neither an engine nor a flight condition."""
    cycle, unit = fleet["cycle"], fleet["unit"].astype(int)
    left = cycle.groupby(unit).transform("max") - cycle
    states = {HEALTHY: cycle <= 15, "worn": left.between(45, 59), "failing": left < 15}
    is_odd, is_high = unit % 2 == 1, fleet["altitude"] >= _COLD_ALTITUDE
    rows = fleet.assign(
        unit=unit,
        state=np.select(list(states.values()), list(states), ""),
        side=np.select([is_odd & is_high, ~is_odd & ~is_high], ["cold", "warm"], ""),
    ).sort_values(["unit", "cycle"])
    is_reference = rows["unit"] <= _BASELINE_ENGINES
    chosen = ~is_reference & (rows["state"] != "") & (rows["side"] != "")
    return Engines(
        rows[chosen].reset_index(drop=True), rows[is_reference & (rows["state"] == HEALTHY)]
    )


def swapped_splits(rows: pd.DataFrame) -> dict[str, Splits]:
    """For each test set: train on one side and test on the other, then swap."""
    cold, warm = (np.flatnonzero(rows["side"] == side) for side in ("cold", "warm"))
    is_healthy = (rows["state"] == HEALTHY).to_numpy()
    random = np.random.default_rng(0)

    def thinned(test: np.ndarray) -> np.ndarray:
        healthy, faulty = test[is_healthy[test]], test[~is_healthy[test]]
        n_faulty = round(len(healthy) * (1 - MOSTLY) / MOSTLY)
        return np.union1d(healthy, random.choice(faulty, n_faulty, replace=False))

    return {
        "whole": [(cold, warm), (warm, cold)],
        "mostly healthy": [(cold, thinned(warm)), (warm, thinned(cold))],
    }


def variants(baseline: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Each normalization as arguments of `ablate`. The context "fleet" is the same in all rows."""
    blind, linear = {"context": "fleet"}, {"context": CONTEXT, "regressor": "linear"}
    return {
        "global min-max": blind | {"method": "minmax"},
        "global z-score": blind,
        "global percentile": blind | {"method": "quantile"},
        "baseline z-score": blind | {"baseline": baseline.assign(fleet="all")},
        "contextual, nn": {"context": CONTEXT, "regressor": "nn", "baseline": baseline},
        "contextual, linear": linear | {"baseline": baseline},
        "linear, healthy training rows": linear | {"baseline": HEALTHY},
        # The inlet temperature has one value in each flight condition.
        "each condition's own rows": {"context": "T2", "unseen": "estimate"},
    }


def run_study(engines: Engines) -> pd.DataFrame:
    """A row for each test set, variant and classifier. Intervals are by engine."""
    rows, arguments = engines.rows.assign(fleet="all"), variants(engines.baseline)
    parts = []
    for test_set, splits in swapped_splits(rows).items():
        for name, settings in arguments.items():
            # Extrapolation and classes that shift between the sides are what the study is about.
            with collect_warnings():
                table = ablate(
                    rows,
                    target="state",
                    features=FEATURES,
                    group="unit",
                    cv=splits,
                    strategy="normalize",
                    **settings,
                ).table
            for variant, label in (("none", "none"), ("normalize", name)):
                part = table[table["variant"] == variant]
                parts.append(part.assign(test_set=test_set, variant=label))
    keys = ["test_set", "variant", "classifier"]
    return pd.concat(parts).drop_duplicates(keys, ignore_index=True)[[*keys, *_SCORES]]


@styled()
def study_figure(table: pd.DataFrame) -> Figure:
    names = list(dict.fromkeys(table["variant"]))
    figure = new_figure(8.4, 4.4)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    titles = {"whole": "all test rows", "mostly healthy": f"{MOSTLY:.0%} healthy test rows"}
    for panel, (test_set, title) in zip(panels, titles.items(), strict=True):
        for classifier, colour, marker, shift in (
            ("nn", BLUE, "o", -0.15),
            ("mlr", VERMILION, "s", 0.15),
        ):
            part = table[(table["test_set"] == test_set) & (table["classifier"] == classifier)]
            panel.errorbar(
                part["accuracy"],
                part["variant"].map(names.index) + shift,
                xerr=[part["accuracy"] - part["ci_low"], part["ci_high"] - part["accuracy"]],
                label=f"{classifier}, with 95% interval by engine",
                **{"color": colour, "marker": marker, "markersize": 4, "linestyle": ""},
            )
        panel.set(title=title, xlabel="accuracy", xlim=(0, 1), ylim=(len(names) - 0.4, -0.6))
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.grid(axis="x")
    panels[1].axvline(MOSTLY, color=GREY, linestyle="--", linewidth=1, label='always "healthy"')
    transductive = set(table.loc[table["note"].str.contains("unlabelled"), "variant"])
    labels = [name + "\n(uses unlabelled test rows)" * (name in transductive) for name in names]
    panels[0].set_yticks(range(len(names)), labels)
    figure.suptitle("Simulated turbofans: trained in cold air and tested in warm, then swapped")
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=SOURCE, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, nargs="?", help="train_FD002.txt, plain or gzipped")
    parser.add_argument("--out", type=Path, default=RESULTS / "turbine", metavar="DIR")
    arguments = parser.parse_args()
    if arguments.path is None:
        parser.error(f"Give the path of train_FD002.txt.\n{SOURCE}")
    try:
        engines = choose_rows(read_fleet(arguments.path))
        arguments.out.mkdir(parents=True, exist_ok=True)
    except ValueError as error:
        parser.error(f"{error}\n{SOURCE}")
    except OSError as error:
        parser.error(f"Cannot write to {str(arguments.out)!r}: {error.strerror}.")

    table = run_study(engines)
    files = figure_files("accuracy", study_figure(table))
    files["table.csv"] = table.to_csv(index=False, lineterminator="\n").encode()
    for name, content in files.items():
        (arguments.out / name).write_bytes(content)

    print(table.drop(columns="note").to_string(index=False, float_format="{:.1%}".format))
    for variant, note in dict(zip(table["variant"], table["note"], strict=True)).items():
        if note:
            print(f"\n{variant}: {note}")
    print(f"\nThe engines are simulated. {SOURCE}\nSaved {arguments.out}")


if __name__ == "__main__":
    main()
