"""What seems to be wrong with each row that stands out."""

import math

import numpy as np
import pandas as pd

from ...log.visits import Visits
from .ranking import Ranking

# Of a uniform guess's loss. A fluent target gets easier as it goes on, whatever the input was.
_GARBLED = 0.45
_DELIBERATE = 0.2  # the share of rows without labels, above which they are meant to have none
MISLABELLED = "probably mislabelled"


def explained(visits: Visits, ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """Each example's score and its reason, which is empty for an ordinary one."""
    table, score = visits.table, ranking.score.copy()
    reasons = np.full(len(score), "", object)
    chosen = ranking.stands_out.nonzero()[0]
    worst = table.iloc[ranking.worst_visit[chosen]]
    reasons[chosen] = _by_task(visits, worst.assign(preferred=ranking.preferred[chosen].to_numpy()))
    for example, twin, label in _duplicates(visits, ranking).itertuples(index=False):
        has = f"has {_class_name(visits, label)}" if visits.task == "classification" else "differs"
        reasons[example] = f"a duplicate with another label: {visits.ids[twin]} {has}"

    unlabelled = (np.bincount(table["example"], table["tokens"], len(score)) == 0) & (
        ranking.seen > 0
    )
    reasons[unlabelled] = "no labels"
    if unlabelled.mean() <= _DELIBERATE:
        score[unlabelled] = math.inf
    broken = _not_finite(table)
    reasons[broken], score[broken] = "not finite", math.inf
    return score, reasons


def _class_name(visits: Visits, label: int) -> str:
    return visits.class_names[label] if 0 <= label < len(visits.class_names) else str(label)


def _by_task(visits: Visits, worst: pd.DataFrame) -> list[str]:
    if visits.task == "classification":
        return [
            f"{MISLABELLED}: the model prefers {_class_name(visits, preferred)} to "
            f"{_class_name(visits, label)}"
            for label, preferred in zip(worst["label"], worst["preferred"], strict=True)
        ]
    if visits.task != "generation":
        detail = ": the model prefers the rejected one" * (visits.task == "pairs")
        return [MISLABELLED + detail] * len(worst)
    stays_hard = worst["late_loss"] > _GARBLED * math.log(max(visits.classes, 2))
    return [
        "the target does not belong to the input" if visits.has_prompts and not hard else "garbled"
        for hard in stays_hard
    ]


def _duplicates(visits: Visits, ranking: Ranking) -> pd.DataFrame:
    """Examples that have the input of a better one and another label: `example`, `twin`, `label`.

    One text may have many good translations, so only a classifier's rows are named for that alone.
    """
    rows = visits.table[["example", "input", "label"]].drop_duplicates("example")
    rows = rows[(rows["input"] >= 0) & rows.duplicated("input", keep=False)]
    rows = rows.assign(score=ranking.score[rows["example"]]).dropna().sort_values("score")
    best = rows.groupby("input")[["example", "label"]].transform("first")
    wrong = rows["label"] != best["label"]
    # Where most inputs come with several labels, as in a table of few features, that is the task.
    if visits.task != "classification" or wrong.sum() > _DELIBERATE * len(visits.ids):
        wrong &= ranking.stands_out[rows["example"]]
    columns = {"example": rows["example"], "twin": best["example"], "label": best["label"]}
    return pd.DataFrame(columns)[wrong]


def _not_finite(table: pd.DataFrame) -> np.ndarray:
    """Once the weights are spoiled every loss is NaN, and no row is to blame for that."""
    labelled = table.loc[table["tokens"] > 0, ["example", "step", "loss", "nonfinite_input"]]
    is_nan = labelled["loss"].isna()
    is_alone = is_nan.groupby(labelled["step"]).transform("mean") <= 0.5 if is_nan.any() else False
    return labelled.loc[
        (is_nan & is_alone) | (labelled["nonfinite_input"] == 1), "example"
    ].unique()
