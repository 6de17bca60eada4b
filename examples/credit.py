"""Model credit card default from a raw table, and print the coefficients with their errors.

The data is Yeh and Lien's "Default of Credit Card Clients": 30,000 clients of a Taiwanese bank.
"""

import argparse
from pathlib import Path

import pandas as pd

import fastlogreg as flr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds UCI_Credit_Card.csv.gz")
clients = pd.read_csv(parser.parse_args().folder / "UCI_Credit_Card.csv.gz", index_col="ID")

# Codes become indicators, with the undocumented ones as "other". Sums of money need no scaling.
defaulted = clients.pop("default_payment_next_month")
for column, levels in {
    "SEX": {1: "male", 2: "female"},
    "EDUCATION": {1: "graduate", 2: "university", 3: "school"},
    "MARRIAGE": {1: "married", 2: "single"},
}.items():
    clients[column] = clients[column].map(levels).fillna("other")
X = pd.get_dummies(clients, drop_first=True)
held_out = X.index % 5 == 0

table = flr.infer(X[~held_out], defaulted[~held_out])
print(table)

margins = table.model.decision_function(X[held_out])
print(f"\nHeld-out log-loss {flr.log_loss(defaulted[held_out], logits=margins):.4f}")
lower, upper = table.predict_interval(X[held_out][:1])[0]
chance = table.model.predict_proba(X[held_out][:1])[0, 1]
print(f"The first held-out client defaults with chance {chance:.3f} ({lower:.3f} to {upper:.3f})")
