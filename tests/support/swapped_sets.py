"""For tests of `data swap` and `data export`."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest


def no_embedder(texts):
    raise AssertionError("classes need no model")


def by_topic(texts):
    topics = [("dog", "puppy"), ("car", "engine"), ("rain",)]
    return np.array([[any(word in text.lower() for word in words) for words in topics] for text in texts], np.float32)


def rows(path):
    return json.loads(path.read_text())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_balanced(questions):
    cells = defaultdict(Counter)
    for row in questions:
        if row["task"] != "AV Captioning":
            cells[row["task"], row["text"], row["task"] == "AV Matching" or row["condition"]][row["label"]] += 1
    assert cells and all(labels["Yes"] == labels["No"] == labels.total() / 2 for labels in cells.values())


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Each core costs a process. A module's own fixtures are made on all of them."""
    monkeypatch.setattr("avconflict.harness.datatools.cores.core_count", lambda: 1)
