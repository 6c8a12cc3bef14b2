"""The rival on time series: one LightGBM for the fleet, retrained whenever its labels grow by a tenth, or by 1,000.

Unlike collstream's models, each new one answers the very next record.
"""

from collections.abc import Sequence

import lightgbm
import numpy as np
import pandas as pd
from fleets_runs import Event
from series_runs import Series, average_precision

TREES, FIRST_LABELS, MAX_NEW_LABELS = 80, 20, 1000
SHORT_SPAN, LONG_SPAN, LABEL_RATES = 8, 100, {"last": 1.0, "fast": 0.3, "slow": 0.04}
SETTINGS = {
    "objective": "binary",
    "num_leaves": 15,
    "learning_rate": 0.06,
    "lambda_l2": 5,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "cat_smooth": 20,
    "seed": 0,
    "num_threads": 1,
    "verbose": -1,
}


def rolling_features(device: pd.DataFrame) -> pd.DataFrame:
    """Five for each of one device's numbers."""
    short, long = (device.ewm(span=span, ignore_na=True).mean() for span in (SHORT_SPAN, LONG_SPAN))
    deviation = np.sqrt((device - long).pow(2).ewm(span=LONG_SPAN, ignore_na=True).mean())
    deviation = deviation.where(deviation > 0)
    parts = device - device.ffill().shift(), short, long, (device - long) / deviation, (short - long) / deviation
    return pd.concat(parts, axis=1, keys=["change", "short", "long", "unusual", "trend"])


def label_features(devices: pd.Series, truth: pd.Series, events: Sequence[Event]) -> pd.DataFrame:
    """For each record, exponential means of the labels that its device had had by then."""
    is_label, numbers = map(np.array, zip(*events, strict=True))
    owners, labels = devices.to_numpy()[numbers], pd.Series(np.where(is_label, truth.to_numpy()[numbers], np.nan))
    means = {
        name: labels.groupby(owners).ewm(alpha=rate, adjust=False, ignore_na=True).mean().droplevel(0)
        for name, rate in LABEL_RATES.items()
    }
    return pd.DataFrame(means).sort_index()[~is_label].reset_index(drop=True)


def retrained(table: pd.DataFrame, truth: pd.Series, events: Sequence[Event]) -> np.ndarray:
    """The probability that each record got from the newest model."""
    table = table.set_axis([f"x{place}" for place in range(table.shape[1])], axis=1)
    scores, labelled, due, model, scored, arrived = np.zeros(len(table)), [], FIRST_LABELS, None, 0, 0
    for is_label, number in events:
        if not is_label:
            arrived += 1
            continue
        labelled.append(number)
        if len(labelled) < due:
            continue
        if model and arrived > scored:
            scores[scored:arrived] = model.predict(table.iloc[scored:arrived], num_threads=1)
        scored, due = arrived, due + min(max(due // 10, 10), MAX_NEW_LABELS)
        if truth[labelled].any():
            leaf = {"min_data_in_leaf": min(max(len(labelled) // 50, 2), 20)}
            model = lightgbm.train(SETTINGS | leaf, lightgbm.Dataset(table.iloc[labelled], truth[labelled]), TREES)
    if model and arrived > scored:
        scores[scored:] = model.predict(table.iloc[scored:], num_threads=1)
    return scores


def score_lightgbm(series: Series, events: Sequence[Event]) -> dict[str, float]:
    """The average precision of three recipes: the record alone, with rolling features, and with past labels too."""
    devices, features, labels = zip(*series.rows, strict=True)
    devices, truth, raw = pd.Series(devices), pd.Series(labels).eq(series.rare).astype(float), pd.DataFrame(features)
    numbers = raw.select_dtypes("number")
    plain = pd.concat([raw.drop(columns=numbers.columns).astype("category"), numbers], axis=1)
    rolling = pd.concat([rolling_features(own) for _, own in numbers.groupby(devices)]).sort_index()
    rolling.columns = range(rolling.shape[1])
    history = pd.concat([plain, rolling, pd.Series(series.seconds).groupby(devices).diff()], axis=1)
    recipes = {
        "plain": plain,
        "history": history,
        "labels": pd.concat([history, label_features(devices, truth, events)], axis=1),
    }
    return {name: average_precision(series, retrained(table, truth, events)) for name, table in recipes.items()}
