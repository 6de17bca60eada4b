"""Select the genes that tell two leukaemias apart, with a cross-validated lasso.

The data is from Golub et al. (1999): the expression of 7,129 genes in 38 patients.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import fastlogreg as flr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds the two golub_* files")
folder = parser.parse_args().folder
genes = pd.read_csv(folder / "golub_data_set_ALL_AML_train.csv.gz", index_col=1)
cancers = pd.read_csv(folder / "golub_actual.csv", index_col="patient")["cancer"]

# The file has a column for each patient, and not in their order.
X = genes.filter(regex=r"^\d+$").T.rename(index=int)
search = flr.fit_cv(X, cancers[X.index], scale_penalty=True, choose="one_standard_error")

(score,) = search.scores[search.path.strengths == search.strength]
print(f"Strength {search.strength:.3g}, held-out log-loss {score:.3f}")
print(f"A positive coefficient points to {search.model.classes[1]}.")
chosen = pd.DataFrame({"coef": search.model.coef, "gene": genes["Gene Description"].str[:50]})
print(chosen[chosen["coef"] != 0].to_string())

figure = Figure(figsize=(11, 4.5), layout="constrained")
left, right = figure.subplots(1, 2)
flr.plot.validation_curve(search, ax=left)
flr.plot.coefficient_path(search, ax=right)
figure.savefig("genes.png")
print("Plots saved to genes.png")
