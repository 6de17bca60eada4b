import pytest

from fastlogreg._partitions import draws, reader


@pytest.fixture
def read_ahead(monkeypatch):
    """Makes batches in memory go to another thread, as those from a disk do."""
    monkeypatch.setattr(reader, "_SLOW_READ", 0)


@pytest.fixture
def small_sample(monkeypatch):
    """Makes small data outgrow the sample, as large data does."""

    def limit(rows):
        monkeypatch.setattr(draws, "_SAMPLE_BYTES", 0)
        monkeypatch.setattr(draws, "_LEAST_ROWS", rows)

    return limit
