"""Where each note stands on the page: once, under the first section that it is about."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rri_metrics._notes import Note, Option, Several, Spelling
from rri_metrics.compare._finding import merged
from rri_metrics.compare._show.labels import printable

# A list with more letters than this is folded after its first item.
_ONE_LINE = 100


class NotePiece(NamedTuple):
    """A part of a note as the page shows it: text, an option as code, or a folded list."""

    text: str
    is_code: bool = False
    folded: Sequence[str] = ()  # The rest of a list, each item after its separator.


def placed(sections: Mapping[str, Mapping[str, Sequence[Note]]]) -> dict[str, list[Note]]:
    """The notes to show in each section. Those that differ only in their lists become one.

    `sections` has the notes of each section, by the name of the result that they are about.
    """
    homes: dict[Note, str] = {}  # For each wording, the first section that has it.
    alike: dict[tuple[str, Note], list[Note]] = {}
    for heading, results in sections.items():
        for name, notes in results.items():
            for note in notes:
                homes.setdefault(_wording(note), heading)
                alike.setdefault((name, _wording(note)), []).append(note)
    # With all results of a section, since a note that holds for all of them need not name them.
    found: dict[str, dict[str, list[Note]]] = {
        heading: {name: [] for name in results} for heading, results in sections.items()
    }
    for (name, wording), notes in alike.items():
        found[homes[wording]].setdefault(name, []).append(_united(notes))
    return {heading: merged(results) for heading, results in found.items()}


def pieces(note: Note, spell: Spelling) -> Iterable[NotePiece]:
    """For the page, which shows every item of a list."""
    for part in note.parts:
        if isinstance(part, Option):
            yield NotePiece(printable(spell(part).strip("`")), is_code=True)
        elif not isinstance(part, Several):
            yield NotePiece(printable(part))
        elif len(part.items) < 3 or sum(map(len, part.items)) <= _ONE_LINE:
            yield NotePiece(printable(part.separator.join(part.items)))
        else:
            first, *rest = map(printable, part.items)
            yield NotePiece(first, folded=[part.separator + item for item in rest])


def _wording(note: Note) -> Note:
    """The note with its list emptied, if it has just one."""
    if sum(isinstance(part, Several) for part in note.parts) != 1:
        return note
    return Note(*(Several(()) if isinstance(part, Several) else part for part in note.parts))


def _united(notes: Sequence[Note]) -> Note:
    """Of notes with one wording: the first, with the items of all."""
    parts = list(notes[0].parts)
    for place, part in enumerate(parts):
        if isinstance(part, Several):
            lists = (note.parts[place] for note in notes)
            items = (item for own in lists if isinstance(own, Several) for item in own.items)
            parts[place] = Several(tuple(dict.fromkeys(items)), part.separator)
    return Note(*parts)
