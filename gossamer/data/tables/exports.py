"""Exports that are known by their columns, and open with no options."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gossamer.data.tables import names


@dataclass(frozen=True)
class Export:
    """How one publisher's tables are read.

    Attributes
    ----------
    marks : tuple of str
        The columns by which it is known.
    columns : dict
        The column for each role. Several columns make one id together.
    meaning : dict
        The options that say what its values mean.
    flags : dict
        Where a row has no value, a 1 in one of these columns stands for that value.
    not_items : tuple of str
        The columns of a wide table that describe its users.
    """

    name: str
    marks: tuple[str, ...]
    columns: dict[str, Any]
    meaning: dict[str, Any]
    flags: dict[str, str] = field(default_factory=dict)
    not_items: tuple[str, ...] = ()


_CASTS = ("up",) * 3 + ("down",) * 3 + ("pass",) * 3
_POLIS_TOTALS = "group-id", "n-comments", "n-votes", "n-agree", "n-disagree"
_EXPORTS = (
    Export(
        "Voteview roll calls",
        ("congress", "chamber", "rollnumber", "icpsr"),
        # Roll numbers start again in each congress and chamber.
        {"user": "icpsr", "item": ("congress", "chamber", "rollnumber"), "value": "cast_code"},
        {"codes": dict(enumerate(_CASTS, 1)), "missing": [0]},
    ),
    Export(
        "Polis participants",
        ("participant", *_POLIS_TOTALS),
        {"user": "participant"},
        {"kind": "votes", "zero": "pass"},
        not_items=("xid", *_POLIS_TOTALS),
    ),
    Export("Polis votes", ("comment-id", "voter-id"), {"value": "vote"}, {"zero": "pass"}),
    *(
        Export(
            "Community Notes ratings",
            ("noteId", rater, "helpfulnessLevel"),
            {"user": rater, "item": "noteId", "value": "helpfulnessLevel"}
            | {"time": "createdAtMillis"},
            {"codes": {"HELPFUL": 1.0, "SOMEWHAT_HELPFUL": 0.5, "NOT_HELPFUL": 0.0}},
            flags={"helpful": "HELPFUL", "notHelpful": "NOT_HELPFUL"},  # its first rating form
        )
        for rater in ("raterParticipantId", "participantId")
    ),
)
_UNKNOWN = Export("", (), {}, {})


def known_export(header: Sequence[str]) -> Export:
    """Return the export that has these columns. That of any other table has no name."""
    present = set(map(names.plain, header[:100]))
    return next((one for one in _EXPORTS if present >= set(map(names.plain, one.marks))), _UNKNOWN)
