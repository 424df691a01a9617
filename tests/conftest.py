import os
from pathlib import Path

import pytest
from hypothesis import settings

from gossamer import read

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    if not os.environ.get("GOSSAMER_DATA"):
        pytest.skip("GOSSAMER_DATA is not set")
    return Path(os.environ["GOSSAMER_DATA"])


@pytest.fixture
def read_text(tmp_path):
    """Read text, or bytes, as a file."""

    def read_text(content, name="data.csv", reader=read, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path, **options)

    return read_text


@pytest.fixture(scope="session")
def edges():
    """Turn Interactions into {(user, item): value}."""
    return lambda data: {(u, i): v for u, i, v in data.to_frame().itertuples(index=False)}
