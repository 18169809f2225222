"""A results table by hand: each mean with its interval, the best of each task, and paired t-tests against it."""

import json
import sys

import numpy as np
import pandas as pd
from scipy import stats

cells = []
for task, rows in pd.read_parquet(sys.argv[1]).groupby("task"):
    wide = rows.pivot(index="item", columns="model", values="score")
    means, reach = wide.mean(), wide.sem() * stats.t.ppf(0.975, len(wide) - 1)
    best = np.isclose(means, means.max(), rtol=1e-12, atol=0)
    p = stats.ttest_rel(wide.loc[:, ~best], wide[[means.idxmax()]]).pvalue
    order = np.argsort(p)
    rows_left = len(means) - np.arange(len(p))
    holm = np.maximum.accumulate(p[order] * rows_left * (rows_left - 1) / 2)
    tied = np.zeros(len(means), bool)
    tied[np.flatnonzero(~best)[order]] = holm >= 0.05
    cells += (
        {
            "model": model,
            "task": task,
            "value": mean,
            "interval": [mean - half, mean + half],
            "best": bool(is_best),
            "tied": bool(is_tied),
        }
        for model, mean, half, is_best, is_tied in zip(means.index, means, reach, best, tied, strict=True)
    )
print(json.dumps(cells))
