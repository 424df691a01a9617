"""The names that people give their columns."""

import re
from collections.abc import Sequence
from functools import lru_cache

from gossamer.data.tables.cells import is_number


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


VOTE_NAMES = _words("vote sign upvote like liked likes thumb thumbs agree direction dir votevalue")
RATING_NAMES = _words("rating ratings rate star stars starrating overall grade")
OPINION_NAMES = VOTE_NAMES | RATING_NAMES
QUANTITY_NAMES = _words("quantity qty units purchases orders")
COUNT_NAMES = QUANTITY_NAMES | _words(
    "count counts cnt n play plays playcount listen listens listencount click clicks view views "
    "visit visits freq frequency checkins downloads"
)
WEIGHT_NAMES = _words(
    "hours minutes mins seconds secs duration dwell hoursplayed minutesplayed secondsplayed "
    "msplayed hourswatched minuteswatched playtime playtimeforever watchtime viewtime dwelltime "
    "listentime timespent strength"
)
ACTION_NAMES = _words("event eventtype action actiontype behavior behaviour behaviortype")
# These describe a user, an item or an occasion, however much their numbers look like a scale.
DESCRIBING_NAMES = _words(
    "age gender sex year month week weekday dow day hour price cost discount tax size rank "
    "position page version type group category genre store region zip status"
)
OCCASION_NAMES = _words("wave visit occasion period round year quarter month week day days time")
# Whole numbers under these put a user's rows in order, if no other column has their times.
ORDER_NAMES = _words(
    "position pos step seq sequence seqno order ordernumber orderno ordernum basket basketnumber "
    "basketno basketnum basketid visitnumber eventnumber eventindex clickindex"
)
EVENT_NAMES = _words("clicked viewed purchased bought watched played seen visited")

# For each role, tiers of names: a column in an earlier tier beats one in a later tier.
_TIERS = {
    "user": (
        _words("user uid voter customer cust reviewer rater visitor participant respondent"),
        _words(
            "member person client listener reader viewer player student account profile shopper "
            "buyer subscriber usr"
        ),
        _words("author session source src from fromnode row u"),
    ),
    "item": (
        _words("item iid"),
        _words(
            "movie film product link comment song track book isbn asin sku stock article anime "
            "game video post business venue place location poi app recipe joke news paper story "
            "statement question bill rollcall beer course repo page content document doc"
        ),
        _words("artist album title url tag"),
        _words("target dst destination to tonode col column i"),
    ),
    "value": (
        OPINION_NAMES | _words("value"),
        COUNT_NAMES | EVENT_NAMES | _words("votes score weight label response preference val"),
        WEIGHT_NAMES | _words("answer choice opinion"),
    ),
    "time": (
        _words("timestamp ts unixtime unixtimestamp unixreviewtime epoch tstamp"),
        _words("datetime updated updatedat modified modifiedat"),
        _words("date created createdat createdutc ratedat votedat when"),
        _words("time"),
    ),
}
_ID_ENDINGS = ("id", "ids", "idx", "index", "key", "code", "no", "number", "", "s", "name")
_OTHER_HEADINGS = _words("id name genre genres category description year")
_KEYS = _words("user item username voter customer movie product isbn asin sku stockcode")
_PERSONS = "person|subject|subj|patient|participant|respondent|individual|user|customer|employee"
_UNITS = (
    "student|pupil|child|worker|member|player|animal|mouse|rat|household|hh|family|firm|company|"
    "school|clinic|hospital|centre|center|site|store|plot|cluster|unit|country|state|county"
)
_PERSON_ID = re.compile(rf"({_PERSONS})|({_PERSONS}|{_UNITS}|id)(id|no|nr|num|code)|[psu]?id|nr")
_REMEMBERED = 1024  # each step of reading a file asks about the same few names
_ROW_NUMBERS = re.compile(r"|#|index|Unnamed: \d+|__index_level_\d+__")


@lru_cache(_REMEMBERED)
def plain(name: str) -> str:
    """Reduce a name to lower-case letters and digits, without a RecBole type."""
    return re.sub(r"[\W_]+", "", re.sub(r":(token|float)(_seq)?$", "", name.strip().lower()))


def last_word(name: str) -> str:
    """Return "rating" for Book-Rating, bookRating or book_rating:float."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", re.sub(r":\w+$|\(.*\)", "", name))
    return words[-1].lower() if words else ""


def is_among(name: str, names: frozenset[str]) -> bool:
    """Whether a name, or its last word, is one of `names`."""
    return plain(name) in names or last_word(name) in names


@lru_cache(_REMEMBERED)
def rank(name: str, role: str) -> tuple[int, int] | None:
    """Return how well a name suits a role (less is better), or None if it does not."""
    word, tiers = plain(name), _TIERS[role]
    for tier, stems in enumerate(tiers):
        for order, ending in enumerate(_ID_ENDINGS if role in ("user", "item") else ("",)):
            stem = word.removesuffix(ending)
            # "is" and "ino" are not forms of "i".
            if word.endswith(ending) and stem in stems and (len(stem) > 1 or not ending):
                return tier, order
    if role in ("value", "time") and len(last := last_word(name)) > 2:
        return next(((len(tiers) + t, 0) for t, stems in enumerate(tiers) if last in stems), None)
    return None


def roles_of(name: str) -> set[str]:
    """Return the roles that a name could stand for."""
    return {role for role in _TIERS if rank(name, role) is not None}


def names_ids(header: Sequence[str]) -> bool:
    """Whether a row has a usual name for the users and one for the items, and no number."""
    roles = set().union(*map(roles_of, header[:50]))
    return {"user", "item"} <= roles and not any(map(is_number, header[:50]))


def is_heading(cell: str) -> bool:
    """Whether a cell is a usual column name."""
    return bool(roles_of(cell)) or plain(cell) in _OTHER_HEADINGS


def is_row_number(name: str) -> bool:
    """Whether this is what pandas, R or a spreadsheet calls its column of row labels."""
    return bool(_ROW_NUMBERS.fullmatch(name))


def is_key(name: str) -> bool:
    """Whether a usual id name can only mean an id, and is no word that data would hold."""
    return plain(name).endswith("id") or plain(name) in _KEYS


def id_heading(name: str) -> int:
    """Return 2 for a heading of a panel's ids, 1 for one that may also be a measure, or else 0."""
    if last_word(name) == "id" or _PERSON_ID.fullmatch(plain(name)):
        return 2
    return int(bool(re.fullmatch(rf"({_PERSONS}|{_UNITS})(number|name)?|.*id", plain(name))))


def names_rows(name: str) -> bool:
    """Whether this heads the users' ids in a wide table."""
    return last_word(name) == "id" or rank(name, "user") is not None
