"""A log keeps its times, and a split by time lets nothing through from after its cutoff."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gossamer as gs
from gossamer.data import periods
from gossamer.evaluation import ByTime, LookupHeldout, PerUser, k_core
from gossamer.io.reader import read_timed_pairs

START, DAY = 1_600_000_000, 86_400
MOMENTS = pd.to_datetime(["2020-09-13 12:00", "2021-02-01 08:30"])


@pytest.mark.parametrize(
    "cells",
    [
        MOMENTS.strftime("%F %T"),
        MOMENTS.strftime("%d/%m/%Y %H:%M"),
        MOMENTS.strftime("%m/%d/%y %I:%M %p"),
        MOMENTS.tz_localize("UTC").tz_convert("Etc/GMT-2").strftime("%FT%T%z"),
        *(MOMENTS.as_unit(unit).asi8 for unit in ("s", "ms", "us", "ns")),
        MOMENTS.as_unit("s").asi8 * 1.0,
    ],
)
def test_times_in_any_usual_form(read_text, cells):
    frame = pd.DataFrame({"user": "a", "item": "x", "time": cells})
    for data in (read_text(frame.to_csv(index=False)), gs.Interactions.from_frame(frame)):
        assert data.events.to_frame()["time"].tolist() == MOMENTS.tolist()
        assert "from 2020-09-13 to 2021-02-01" in data.describe()


@pytest.mark.parametrize(
    ("cells", "form"),
    [(["01/02/2020", "03/04/2020"], "%d/%m/%Y"), (["200201", "200403"], "%y%m%d")],
)
def test_times_that_need_a_format_say_so(read_text, cells, form):
    content = "user,item,date\n" + "".join(f"a,x,{cell}\n" for cell in cells)
    with pytest.raises(gs.GossamerError, match="--time-format"):
        ByTime().split(read_text(content))
    dates = read_text(content, time_format=form).events.to_frame()["time"]
    assert dates.dt.strftime("%F").tolist() == ["2020-02-01", "2020-04-03"]


small = st.integers(0, 3)


@pytest.mark.parametrize(
    ("kind", "name"), [("ratings", "rating"), ("counts", "qty"), ("binary", "qty")]
)
@given(rows=st.lists(st.tuples(small, small, st.integers(-2, 5), st.integers(0, 20))))
def test_each_part_is_what_its_own_rows_give(edges, kind, name, rows):
    frame = pd.DataFrame(
        [(9, 9, 1, 0), *rows, (9, 8, 1, 20)], columns=["user", "item", name, "day"]
    )
    frame["time"] = START + DAY * frame.pop("day")
    options = {"kind": kind, "missing": []}
    split = ByTime("7d").split(gs.Interactions.from_frame(frame, **options))
    later = frame["time"] > split.cutoff
    assert split.cutoff == START + 13 * DAY
    for part, own in ((split.train, frame[~later]), (split.heldout, frame[later])):
        alone = gs.Interactions.from_frame(own, **options)
        assert edges(part) == edges(alone)
        assert (list(part.users), list(part.items)) == (list(alone.users), list(alone.items))


def test_times_follow_cores_and_stay_out_of_random_splits():
    rows = [
        ("a", "x", 0),
        ("a", "x", 5),
        ("a", "y", 1),
        ("b", "x", 2),
        ("b", "y", 3),
        ("c", "z", 9),
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"]).eval("time = @START + @DAY * time")
    data = gs.Interactions.from_frame(frame)
    assert periods.span(k_core(data, 2)) == (START, START + 5 * DAY)
    assert data.transpose().visits.repeats.sum() == 1
    assert [rule().split(data).train.events for rule in (LookupHeldout, PerUser)] == [None, None]
    assert gs.Interactions.from_frame(frame, time=False).events is None
    assert np.array_equal(data.binary().events.time, data.events.time)


@pytest.mark.parametrize(("horizon", "message"), [("soon", "A period is"), ("1y", "Shorten")])
def test_a_wrong_horizon(horizon, message):
    data = gs.Interactions.from_frame(
        {"user": [1, 1], "item": [1, 2], "time": [START, START + DAY]}
    )
    with pytest.raises(gs.GossamerError, match=message):
        ByTime(horizon).split(data)


def test_compact_dates_and_periods_are_dates(read_text):
    days = MOMENTS.normalize()
    frame = pd.DataFrame({"user": "a", "item": "x", "date": days.strftime("%Y%m%d").astype(int)})
    frames = frame, frame.assign(date=days.to_period("D"))
    for data in (read_text(frame.to_csv(index=False)), *map(gs.Interactions.from_frame, frames)):
        assert data.events.time.tolist() == days.as_unit("s").asi8.tolist()
    assert not gs.Interactions.from_frame(frame.assign(date=[20200913, 20200990])).dated


@pytest.mark.parametrize("stray_day", [-2000, 400, 30_000])
def test_a_stray_date_moves_to_the_end_of_the_log(stray_day):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(40, size=(1000, 2)), columns=["user", "item"])
    log["time"] = START + rng.integers(200 * DAY, size=1000)
    ends = periods.span(clean := gs.Interactions.from_frame(log))
    assert periods.with_ends(clean) is clean
    log.loc[1000] = 0, 0, START + stray_day * DAY
    data = gs.Interactions.from_frame(log)
    with pytest.warns(UserWarning, match="1 of its rows"):
        assert periods.span(gs.Trending().fit(data).seen) == ends
    with pytest.warns(UserWarning, match="1 of its rows"):
        assert ByTime().split(data).cutoff == ByTime().split(clean).cutoff


@pytest.mark.parametrize("unit", [1, 1000])
def test_times_in_mixed_units_and_marks_for_no_time(unit):
    true = START + DAY * np.arange(9)
    written = np.append(
        true * np.where(true < true[2], 1000 // unit, unit), [0, 253402214400 * unit]
    )
    log = pd.DataFrame({"user": "a", "item": range(11), "time": written})
    assert gs.Interactions.from_frame(log).events.time.tolist() == [*true, -np.inf, -np.inf]
    np.testing.assert_equal(read_timed_pairs(log, None, True)[2], [*true, np.nan, np.nan])


LOG = pd.Timestamp("2024-11-03") + pd.to_timedelta(np.arange(200) * 1237, "min")
CLOCK, DAYS = LOG - LOG.normalize(), pd.Timedelta("1D")


def read_column(read_text, cells, **options):
    frame = pd.DataFrame({"user": "a", "item": range(len(cells)), "time": cells})
    return read_text(frame.to_csv(index=False), **options).events.to_frame()["time"]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H%M%S000", "%Y%m%dT%H%M%SZ"),
        *("%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"),
        *("%A, %B %d, %Y %I:%M %p", "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)"),
        *("%Y-%m-%d %H:%M:%S UTC", "%d.%m.%y %H:%M", "%m/%d/%y %H:%M", "%d-%b-%y %H:%M:%S"),
        *("%Y/%m/%d %H:%M", "%d/%b/%Y:%H:%M:%S +0000", "%Y-%m-%dT%H:%M+00:00[Europe/London]"),
        *("%d%m%Y%H%M", "%m%d%Y%H%M%S", "%F %T,000", "%F %T Etc/UTC", "%F %I:%M %P"),
        *("%d%m%Y", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%m %d, %Y", "%Y.%m.%d", "%a %d/%m/%Y"),
    ],
)
def test_a_column_is_read_whole(read_text, form):
    true = LOG if "%M" in form or "%T" in form else LOG.normalize()
    assert read_column(read_text, LOG.strftime(form)).tolist() == true.tolist()


def test_zone_names_serial_numbers_and_several_forms(read_text):
    local = LOG.tz_localize("UTC").tz_convert("America/Los_Angeles")
    serial = (LOG - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    ticks = (LOG.as_unit("s").asi8 + 62_135_596_800) * 10**7
    mixed = np.where(np.arange(200) % 3, LOG.strftime("%d/%m/%Y %H:%M"), LOG.strftime("%F %T"))
    for cells in (local.strftime("%a %b %d %H:%M:%S %Z %Y"), serial, mixed, ticks):
        assert read_column(read_text, cells).tolist() == LOG.tolist()


@pytest.mark.parametrize(
    ("form", "unset"),
    [
        ("%F %T", "0000-00-00 00:00:00"),
        ("%FT%TZ", "0001-01-01T00:00:00Z"),
        ("%F %T", "9999-12-31 23:59:59"),
        ("%F %T", "1970-01-01 00:00:00"),
        ("%m/%d/%Y %H:%M", "12/31/9999 00:00"),
        ("%Y%m%d%H%M", "0"),
        ("%Y%m%d%H%M", "999912312359"),
        ("%Y%m%d%H%M", ""),
    ],
)
def test_a_date_that_stands_for_none_is_blank(read_text, form, unset):
    found = read_column(read_text, [unset, *LOG.strftime(form)])
    assert pd.isna(found[0])
    assert found[1:].tolist() == LOG.tolist()


@pytest.mark.parametrize("form", ["%F %T", "%d-%m-%Y %H:%M", "%s", "%Y%m%d"])
@pytest.mark.parametrize("garbled", ["04:17.2", "########", "12/31/2024/1"])
def test_a_garbled_date_is_named(read_text, form, garbled):
    with pytest.raises(gs.GossamerError, match=r"line 202.*time-format"):
        read_column(read_text, [*LOG.strftime(form), garbled])


@pytest.mark.parametrize("form", ["%y/%m/%d", "%y%m%d", "%y-%b-%d"])
def test_a_short_year_first_is_not_guessed(read_text, form):
    with pytest.raises(gs.GossamerError, match="time-format"):
        read_column(read_text, LOG.strftime(form))
    found = read_column(read_text, LOG.strftime(form), time_format=form)
    assert found.tolist() == LOG.normalize().tolist()


@pytest.mark.parametrize("day", [LOG.date, LOG.normalize(), LOG.strftime("%d/%m/%Y")])
@pytest.mark.parametrize(
    "clock",
    [LOG.time, CLOCK, CLOCK / DAYS, LOG.strftime("%H:%M"), LOG.strftime("%H%M%S").astype(int)],
)
def test_dates_and_times_of_day_in_typed_columns(day, clock):
    frame = pd.DataFrame({"user": "a", "item": range(200), "order_time": clock, "order_date": day})
    assert gs.Interactions.from_frame(frame).events.to_frame()["time"].tolist() == LOG.tolist()


@pytest.mark.parametrize(("count", "days"), [(1, 25), (40, 365), (5, -4000), (200, 30_000)])
def test_misdated_rows_keep_their_dates_and_move_no_end(count, days):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(40, size=(5000, 2)), columns=["user", "item"])
    log["time"] = START + np.sort(rng.integers(200 * DAY, size=5000))
    dirty = pd.concat([log, log.tail(count).assign(time=log["time"].max() + days * DAY)])
    with pytest.warns(UserWarning, match=f"{count} of its rows"):
        seen = gs.Trending().fit(dirty).seen
    assert periods.span(seen) == (log["time"].min(), log["time"].max())
    assert seen.events.time.tolist() == dirty["time"].tolist()


def test_a_period_holds_whole_months_of_a_monthly_log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(99, size=(3000, 2)), columns=["user", "item"])
    log["time"] = rng.choice(pd.date_range("2022-01-01", "2023-04-01", freq="MS"), 3000)
    splits = ByTime("7d", 4).splits(gs.Interactions.from_frame(log))
    months = [set(split.heldout.events.to_frame()["time"].dt.month) for split in splits]
    assert months == [{1}, {2}, {3}, {4}]


def test_positions_are_kept_as_an_order_and_rows_of_one_time_are_a_basket():
    rows = [("a", "x", 2), ("a", "y", 1), ("a", "z", 3), ("a", "x", 3), ("b", "x", 7)]
    data = gs.Interactions.from_frame(pd.DataFrame(rows, columns=["user", "item", "time"]))
    assert not data.dated
    assert "in order" in data.describe()
    assert data.visits.repeats.sum() == 1
    earlier, last = (part.events.to_frame() for part in periods.last_events(data))
    assert list(earlier.user + earlier["item"]) == ["ax", "ay", "bx"]
    assert list(last["item"]) == ["z", "x"]
    assert list(last.time) == [3, 3]
    with pytest.raises(gs.GossamerError, match="only the order"):
        ByTime().split(data)


@pytest.mark.parametrize("name", ["position", "order_number", "basket_id"])
@pytest.mark.parametrize("numbers", [[3, 1, 2], [2, None, 1], [45003, 45001, 45002]])
def test_a_column_that_counts_a_users_events_is_their_time(name, numbers, read_text):
    frame = pd.DataFrame({"user": "a", "item": list("xyz"), "clicks": 1, name: numbers})
    for data in (gs.Interactions.from_frame(frame), read_text(frame.to_csv(index=False))):
        assert not data.dated
        assert data.events.to_frame()["time"].equals(frame[name].astype(float))


def test_round_times_since_1970_do_not_spell_dates():
    frame = pd.DataFrame({"user": "a", "item": range(500), "time": 1.7e9 + 1e4 * np.arange(500)})
    assert gs.Interactions.from_frame(frame).events.time.tolist() == frame["time"].tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"position": [1, -1, 1, -1]},
        {"position": [1, 2, 1, 2], "rating": [5, 3, 4, 1]},
        {"position": [1, 2, 1, 2], "session_id": [7, 7, 8, 8], "clicks": 1},
    ],
)
def test_a_position_that_may_be_something_else_is_no_time(columns):
    frame = pd.DataFrame({"user": "a", "item": list("wxyz")} | columns)
    kind = "votes" if len(columns) == 1 else None
    assert gs.Interactions.from_frame(frame, kind=kind).events is None


def test_restarted_positions_are_added_once_and_whole():
    def read(rows):
        return gs.Interactions.from_frame(pd.DataFrame(rows, columns=["user", "item", "step"]))

    old = read([(user, user + step, step) for user in range(40) for step in (1, 2, 3)])
    returning = [(0, 1, 1), (0, 25, 2)]
    day = read(returning + [(user, step, step) for user in range(100, 120) for step in (1, 2, 3)])
    once = gs.concat(old, day)
    assert once.events.to_frame().query("user == 0")["time"].tolist() == [1, 2, 3, 4, 5]
    with pytest.warns(UserWarning, match="added before"):
        assert gs.concat(once, day) is once
    assert len(gs.concat(old, old).events.time) == len(old.events.time)
