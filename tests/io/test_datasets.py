"""Downloads, against a server of the test's own on 127.0.0.1."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gossamer import GossamerError
from gossamer.data import datasets
from gossamer.io import read_attributes

VOTES = b"comment-id,voter-id,vote\n0,0,1\n0,1,-1\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.content is not None:  # else the connection drops, as it does offline
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A publisher at which every data set points."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GOSSAMER_CACHE", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.content = 0, VOTES
        server.url = f"http://127.0.0.1:{server.server_port}/file"
        local = {name: replace(data, url=server.url) for name, data in datasets.DATASETS.items()}
        local["small"] = replace(local["vtaiwan"], sha256=hashlib.sha256(VOTES).hexdigest())
        monkeypatch.setattr(datasets, "DATASETS", local)
        labels = {name: replace(data, url=server.url) for name, data in datasets.LABELS.items()}
        monkeypatch.setattr(datasets, "LABELS", labels)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_downloaded_once_and_credited(server):
    assert datasets.load("small").values.tolist() == [1, -1]
    assert "The Computational Democracy Project" in datasets.load("small").describe()
    assert server.requests == 1


def test_a_damaged_copy_is_replaced(server):
    datasets.fetch("small").write_bytes(VOTES[:-3])
    assert len(datasets.load("small")) == 2


def test_a_wrong_download_is_refused_and_not_kept(server, tmp_path):
    with pytest.raises(GossamerError, match="not the published file"):
        datasets.load("vtaiwan")
    assert not list(tmp_path.iterdir())


def test_offline_the_message_says_what_to_do(server, tmp_path):
    server.content, path = None, tmp_path / "vtaiwan-votes.csv"
    with pytest.raises(GossamerError) as caught:
        datasets.load("small")
    assert f"Download {server.url} and save it as {path}." in str(caught.value)
    path.write_bytes(VOTES)
    assert len(datasets.load("small")) == 2


def test_an_unknown_name(server):
    with pytest.raises(GossamerError, match="'vtaiwan', 'movietweetings'"):
        datasets.load("netflix")


@pytest.mark.parametrize(
    ("name", "file", "size"),
    [
        ("vtaiwan", "polis-votes.csv", 49_443),
        ("movietweetings", "movietweetings-ratings.dat", 100_000),
    ],
)
def test_the_checksums_are_those_of_the_published_files(server, real_data, name, file, size):
    server.content = (real_data / "files" / file).read_bytes()
    assert len(datasets.load(name)) == size


def test_titles_are_fetched_and_are_no_data_set(server, real_data):
    with pytest.raises(GossamerError, match="'vtaiwan', 'movietweetings'"):
        datasets.load("movietweetings-titles")
    server.content = (real_data / "files" / "movietweetings-movies.dat").read_bytes()
    titles = read_attributes(datasets.fetch("movietweetings-titles"))
    assert titles.loc["0068646"].iloc[0] == "The Godfather (1972)"
