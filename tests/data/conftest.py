import pytest

from gossamer import read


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
