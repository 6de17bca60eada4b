"""An `Inference` as a table for a terminal or a notebook."""

import html
import itertools
import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from .result import Inference, Method

_LEAST_P = 1e-300
_ERRORS = {"classical": "classical", "robust": "robust (HC0)", "clustered": "clustered"}


def printable(text: str) -> str:
    """With escapes for what would break a line or steer a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.combining(each) > 0 for each in text)


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    rows: list[tuple[str, ...]]  # the header first
    notes: list[str]

    def __repr__(self) -> str:
        widths = [max(map(_width, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join(
                [name + " " * (widths[0] - _width(name)), *map(str.rjust, cells, widths[1:])]
            ).rstrip()
            for name, *cells in self.rows
        ]
        return "\n".join([self.title, "", *lines, "", *self.notes])

    def _repr_html_(self) -> str:
        def cells(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        header, *body = (
            f'<tr><th style="text-align: left">{html.escape(name)}</th>'
            f"{cells('td' if at else 'th', others)}</tr>"
            for at, (name, *others) in enumerate(self.rows)
        )
        # The classes stop MathJax from typesetting a name such as "$a$".
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{cells("caption", [self.title])}'
            f"<thead>{header}</thead><tbody>{''.join(body)}</tbody></table>"
            f"<p>{'<br/>'.join(map(html.escape, self.notes))}</p></div>"
        )


def _p(value: float) -> str:
    return f"<{_LEAST_P:g}" if value < _LEAST_P else f"{value:#.3g}"


def _figure(value: float) -> str:
    return f"{value:#.5g}".rstrip(".")


def _notes(table: "Inference") -> Iterator[str]:
    yield (
        f"Deviance {table.deviance:.2f}, null deviance {table.null_deviance:.2f}, "
        f"log-likelihood {table.log_likelihood:.2f}"
    )
    r2 = f"McFadden's R2 {table.mcfadden_r2:.4f}"
    if math.isnan(table.aic):
        yield f"{r2}. No AIC, BIC or likelihood-ratio test, as the weights are not counts."
    else:
        yield f"AIC {table.aic:.2f}, BIC {table.bic:.2f} (n = {table.n_observations:,.0f}), {r2}"
    if not math.isnan(table.lr_p_value):
        caveat = "" if table.covariance_type == "classical" else " (classical)"
        yield (
            f"{'Penalised likelihood' if table.firth else 'Likelihood'} ratio against the null "
            f"model {table.lr_statistic:.2f} on {table.lr_df} df, p {_p(table.lr_p_value)}{caveat}"
        )
    if table.n_clusters:
        yield f"{table.n_clusters:,} clusters, with the correction G/(G-1) * (N-1)/(N-K)"
        if table.n_clusters <= table.rank:
            yield "There are no more clusters than estimates, so some errors may be far too small."
    if (unknown := np.isnan(table.std_errors) & ~table.aliased).any():
        names = printable(", ".join(itertools.compress(table.names, unknown)))
        yield f"No errors, as the fit leaves their clusters or rows no residual: {names}"
    if table._tally.fractional_successes and table.covariance_type == "classical":
        yield "Some proportions times their trials are not whole: check sample_weight."
    if table.aliased.any():
        names = printable(", ".join(itertools.compress(table.names, table.aliased)))
        yield f"Aliased, as combinations of earlier columns: {names}"


def summarize(table: "Inference", level: float, method: "Method") -> Summary:
    bounds, tail = table.conf_int(level, method), 50 * (1 - level)
    rows: list[tuple[str, ...]] = [
        ("", "estimate", "std. error", "z", "p", f"{tail:g}%", f"{100 - tail:.9g}%", "odds ratio")
    ]
    columns = table.estimates, table.std_errors, table.z_values, table.p_values, table.odds_ratios
    for name, aliased, (lower, upper), estimate, error, z, p, ratio in zip(
        table.names, table.aliased, bounds, *columns, strict=True
    ):
        cells = (*map(_figure, (estimate, error)), f"{z:.2f}", _p(p))
        cells += (*map(_figure, (lower, upper, ratio)),)
        rows.append((printable(name), *(("aliased", *[""] * 6) if aliased else cells)))
    outcome = "proportions" if table._tally.proportions else repr(table.model.classes.tolist()[1])
    title = (
        f"{'Firth logistic' if table.firth else 'Logistic'} regression of "
        f"{'' if table._tally.proportions else 'y = '}{printable(outcome)} on "
        f"{table._tally.rows:,.0f} rows: {_ERRORS[table.covariance_type]} errors, "
        f"{'Wald' if method == 'wald' else method} intervals"
    )
    return Summary(title, rows, list(_notes(table)))
