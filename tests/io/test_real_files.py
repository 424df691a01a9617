"""Files as their publishers saved them."""

import pytest

from gossamer import GossamerError, read
from gossamer.data import read_attributes

UN = {"user": "country_code", "item": "rcid"}


@pytest.mark.parametrize(
    ("name", "options", "kind", "sizes"),
    [
        ("polis-votes.csv", {}, "votes", (49_443, 1_921, 197)),
        ("movietweetings-ratings.dat", {}, "ratings", (100_000, 16_554, 10_506)),
        ("snap-signed.txt", {}, "votes", (3_000, 37, 2_469)),
        ("out.moreno_crime_crime", {}, "binary", (1_476, 829, 551)),
        ("filmtrust.txt", {}, "ratings", (6_949, 301, 1_041)),
        ("book-crossing.csv", {}, "ratings", (5_000, 679, 4_687)),
        ("un-votes.csv", UN, "votes", (6_000, 193, 34)),
        ("online-retail.csv", {}, "counts", (5_077, 256, 1_528)),
        ("senate-110.csv.gz", {}, "votes", (66310, 103, 657)),
        ("gowalla-lists.txt", {"layout": "lists"}, "binary", (25_882, 300, 12_356)),
        ("lp_afiro_structure.mtx", {}, "binary", (102, 27, 51)),
        ("../ratings/anime/train.csv.gz", {}, "ratings", (377_787, 4_698, 7_049)),
        ("../votes/house/train.csv.gz", {}, "votes", (102_750, 515, 1_281)),
    ],
)
def test_sizes_and_kinds(real_data, name, options, kind, sizes):
    data = read(real_data / "files" / name, **options)
    assert (data.kind, (len(data), data.n_users, data.n_items)) == (kind, sizes)
    if options:
        with pytest.raises(GossamerError, match=f"--{next(iter(options))}"):
            read(real_data / "files" / name)


@pytest.mark.parametrize(
    ("name", "options", "votes"),
    [("polis-votes.csv", {}, [31_029, 11_894, 6_520]), ("un-votes.csv", UN, [4_716, 561, 723])],
)
def test_votes(real_data, name, options, votes):
    values = read(real_data / "files" / name, **options).summary()["values"]
    assert [values["up"], values["down"], values["passes"]] == votes


def test_titles_match_the_rated_films(real_data):
    films = read_attributes(real_data / "files" / "movietweetings-movies.dat")
    ratings = read(real_data / "files" / "movietweetings-ratings.dat")
    assert sorted(films.index) == sorted(ratings.items)
    assert films.loc["0004936"].tolist() == ["The Bank (1915)", "Comedy|Short"]
