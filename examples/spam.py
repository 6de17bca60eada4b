"""Filter spam with a scikit-learn pipeline whose penalty is tuned by cross-validation.

The data is Almeida and Gómez Hidalgo's "SMS Spam Collection": 5,574 labelled messages.
"""

import argparse
import csv
from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import classification_report
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from fastlogreg import LogisticRegressionCV

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds SMSSpamCollection.gz")
file = parser.parse_args().folder / "SMSSpamCollection.gz"
messages = pd.read_csv(file, sep="\t", names=["label", "text"], quoting=csv.QUOTE_NONE)
train, test = train_test_split(messages, stratify=messages["label"], random_state=0)

words, classifier = TfidfVectorizer(), LogisticRegressionCV(scoring="neg_log_loss")
pipeline = make_pipeline(words, classifier).fit(train["text"], train["label"])

print(f"C = {classifier.C_[0]:.4g}")
print(classification_report(test["label"], pipeline.predict(test["text"]), digits=3))
weights = pd.Series(classifier.coef_[0], words.get_feature_names_out())
print("Most like spam:", *weights.nlargest(10).index)
