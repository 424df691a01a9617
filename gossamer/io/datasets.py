"""Public data sets, downloaded from their publishers at fixed commits, checked and cached."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import pooch

from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_choice
from gossamer.io.atomic import make_folder
from gossamer.io.reader import read

_GITHUB = "https://raw.githubusercontent.com"
_TWEETINGS = f"{_GITHUB}/sidooms/MovieTweetings/4d8280a3f1ea83e3e23f13d1710d19f43564274f"


@dataclass(frozen=True)
class Dataset:
    """Where a data set is published, its name in the cache, and whom to credit."""

    url: str
    sha256: str
    file_name: str
    credit: str


DATASETS = {
    "vtaiwan": Dataset(
        url=f"{_GITHUB}/compdemocracy/openData/0bc2ce0f32c673f68da20b57bce15c457aa787b5"
        "/vtaiwan.uberx/votes.csv",
        sha256="f54acbaeb412ae8609a9b6e12851990906d82c4155aa92d86a529228e385a5ce",
        file_name="vtaiwan-votes.csv",
        credit="data by The Computational Democracy Project under CC BY 4.0, gathered with Polis "
        "(compdemocracy.org/polis); see compdemocracy.org/case-studies/2015-vtaiwan-uberx",
    ),
    "movietweetings": Dataset(
        url=f"{_TWEETINGS}/snapshots/100K/ratings.dat",
        sha256="c0dd868c2632d10002ebc928ddc5345f33adeaa59eca52c2941c26a2c5e36fd6",
        file_name="movietweetings-ratings.dat",
        credit="data from MovieTweetings (Dooms et al. 2013), copyright Simon Dooms under the MIT "
        "licence; see github.com/sidooms/MovieTweetings",
    ),
}
# Tables about a data set's items, which `fetch` gets and `load` cannot read as interactions.
LABELS = {
    "movietweetings-titles": replace(
        DATASETS["movietweetings"],
        url=f"{_TWEETINGS}/snapshots/100K/movies.dat",
        sha256="e63fb84bc734e3c574f135634a40d3cbafab22b8f94f5fc0b80f80d1d2076efc",
        file_name="movietweetings-movies.dat",
    ),
}


def load(name: str, *, cache: str | os.PathLike[str] | None = None) -> Interactions:
    """Return a public data set, downloading it the first time.

    Parameters
    ----------
    name : {"vtaiwan", "movietweetings"}
        Votes on statements about UberX in Taiwan, or ratings of films from 0 to 10.
    cache : str or path, optional
        The folder for downloads. By default `$GOSSAMER_CACHE`, else the user's cache folder.

    Returns
    -------
    Interactions
        Its `describe()` ends with the credit, which is also the last of `reading.notes`.
    """
    require_choice("The data set", name, list(DATASETS))
    data = read(fetch(name, cache=cache))
    assert data.reading is not None
    notes = (*data.reading.notes, DATASETS[name].credit)
    return replace(data, reading=replace(data.reading, notes=notes))


def fetch(name: str, *, cache: str | os.PathLike[str] | None = None) -> Path:
    """Return the path of a checked file, downloading it the first time.

    The parameters are those of `load`. `name` may also be "movietweetings-titles", which has the
    films' titles and genres.
    """
    files = DATASETS | LABELS
    require_choice("The data set", name, list(files))
    dataset = files[name]
    folder = cache or os.environ.get("GOSSAMER_CACHE") or pooch.os_cache("gossamer")
    path = Path(folder).expanduser() / dataset.file_name
    if not path.is_file():
        make_folder(path.parent)  # pooch tries a folder with `tempfile`, which can hang on Windows
    try:
        pooch.retrieve(dataset.url, f"sha256:{dataset.sha256}", path.name, path.parent)
    except ValueError:
        cause = "what was downloaded is not the published file"
    except OSError as error:  # the errors of requests are among these
        cause = error.strerror or f"the download failed ({type(error).__name__})"
    else:
        return path
    damaged = " The file that is there now is damaged or another version." if path.is_file() else ""
    raise GossamerError(
        f"Cannot get {name}: {cause}. Download {dataset.url} and save it as {path}. Its SHA-256 "
        f"must be {dataset.sha256}.{damaged}"
    )
