"""What the text of notebook 3 and its solutions says about their output."""

# %% factors
assert np.isclose(by_hand, factor.value)

# %% limits
_miss = (runs.set_index("N") - {"factor": limit, **v}).pow(2).groupby("N").mean().pow(0.5)
assert (_miss.loc[6000] < 0.015).all() and (_miss.loc[6000] < _miss.loc[60] / 5).all()

# %% running
_error = subsample.table.loc["line", "diff_se"] / 2000
assert abs(np.log(subsample.bayes_factors.loc["parabola", "line"] / limit)) < 3 * _error

# %% expected-loss
_gap = losses["B - A"]
assert probability_of_a > 0.999 and _gap["M-closed belief"] > 6 * _gap["truth"]
assert (losses.loc["held-out average"] - losses.loc["truth"]).abs().max() < 0.05

# %% piles
_probability, _geometric, _stacking = piles.loc[10_000].to_numpy().T
assert _probability.min() > 0.999 and sure_of_b > 0.05
assert abs(_geometric.mean() - np.sqrt(2 / 1.81)) < 0.01
assert 0.5 < _stacking.min() < _stacking.max() < 0.7

# %% mixtures
assert excess["A is true"].loc[1000].max() < 0.01
_closed, _stacked = excess["neither is true"].loc[1000]
assert abs(_closed - np.log(1.81) / 2) < 0.02 and 0.1 < _stacked < _closed - 0.04

# %% swings
_probability, _geometric = swings.to_numpy().T
assert _probability[0] > 0.9 and _probability[-1] < 0.01
assert np.ptp(_geometric) < 0.01

# %% two-answers
assert vague.best == "slope" and vague.model_probabilities().index[0] == "level"

# %% lindley
assert np.allclose(np.diff(lindley["log evidence"])[1:], -np.log(10), atol=0.05)
assert np.ptp(lindley["elpd"].iloc[1:]) < 0.3

# %% learning-curve
assert np.allclose(totals.iloc[0], totals.iloc[1], atol=0.15)
assert np.allclose(totals.iloc[2], totals.iloc[3], atol=0.03)
assert np.ptp(totals.iloc[1]) > 2 and np.ptp(totals.iloc[2]) < 0.1

# %% exercise-1
assert ratios.mean() > 1 and (1 / ratios).mean() > 1

# %% exercise-2
for _terms in terms.values():
    assert np.isclose(_terms["sum"], _terms["log evidence"])
assert np.ptp(pd.DataFrame(terms).loc["other 97 rows"]) < 0.1

# %% exercise-3
assert min(counts[0], counts[-1]) > 0.35 * 300
