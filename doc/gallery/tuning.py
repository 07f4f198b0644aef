"""
Tuning h by cross-validation
============================

The kernel's size regularises a mixture. That matters most with few rows for each parameter, as
in these 178 wines with 13 columns.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV, KFold

from skdsmle import BandwidthSearch, DSMixture
from skdsmle.plot import BandwidthSearchDisplay

X = load_wine(as_frame=True).data
folds = KFold(5, shuffle=True, random_state=0)

search = BandwidthSearch(DSMixture(3), cv=folds).fit(X)
BandwidthSearchDisplay.from_estimator(search)
plt.show()

# %%
# The score is the log density of raw held-out rows, so values of h compete fairly. In this many
# columns the thesis's rule, 5 ≤ sDOF ≤ n / 5, is met by no value on the grid.
#
# ``h`` is an ordinary parameter, so ``GridSearchCV`` can tune it together with others.

grid = {"h": [0.03, 0.3], "covariance_type": ["full", "tied", "diag"]}
joint = GridSearchCV(DSMixture(3), grid, cv=folds).fit(X)
print(f"h alone:  {search.best_score_:.2f} at h = {search.best_h_:.2g}")
print(f"together: {joint.best_score_:.2f} at {joint.best_params_}")
