import pytest

from fastlogreg._partitions import draws


@pytest.fixture
def small_sample(monkeypatch):
    """Makes small data outgrow the sample, as large data does."""

    def limit(rows):
        monkeypatch.setattr(draws, "_SAMPLE_BYTES", 0)
        monkeypatch.setattr(draws, "_LEAST_ROWS", rows)

    return limit
