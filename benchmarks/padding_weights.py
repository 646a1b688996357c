"""Fit the weights by which `shrink` tells padding from rules, and say how they do on sentences left out.

python benchmarks/padding_weights.py

The sentences in benchmarks/padding/ are model-written and model-labelled. It needs scikit-learn.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from tersest.models.sentence_vectors import sentence_vectors
from tersest.tasks.shrinking.padding import LIKELY, SURE, WEIGHTS
from tersest.tasks.shrinking.phrasing import plain

FOLDER = Path(__file__).parent / "padding"


def main():
    padding, rules = (
        (FOLDER / f"{name}.txt").read_text("utf-8").splitlines() for name in ("padding", "rules")
    )
    texts = list(map(plain, padding + rules))  # as `shrink` asks about them
    vectors, is_padding = sentence_vectors(texts), np.arange(len(texts)) < len(padding)
    mean, spread = vectors.mean(0), vectors.std(0)
    scaled, regression = (vectors - mean) / spread, LogisticRegression(C=0.02, max_iter=1000)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    odds = cross_val_predict(regression, scaled, is_padding, cv=folds, method="decision_function")
    for bar in (LIKELY, SURE):
        found, mistaken = (int((odds[part] > bar).sum()) for part in (is_padding, ~is_padding))
        print(
            f"Above {bar}: {found} of {len(padding)} that are padding, and {mistaken} of {len(rules)} rules"
        )
    print(*(rule for rule, own in zip(rules, odds[~is_padding], strict=True) if own > LIKELY), sep="\n")
    weights = regression.fit(scaled, is_padding).coef_[0] / spread
    bias = regression.intercept_[0] - weights @ mean
    WEIGHTS.write_text(json.dumps({"bias": round(bias, 4), "weights": weights.round(5).tolist()}) + "\n")


if __name__ == "__main__":
    main()
