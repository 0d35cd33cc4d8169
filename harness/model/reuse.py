"""Whether a model that only returns text is still the one that gave its stored answers or verdicts.

Their keys cover what is known when it starts. This adds asking again, and the code that it went on to run.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any
from uuid import uuid4

from ..base.files import digest
from ..compute.fill import Failure
from ..compute.store import Store
from .descriptions import Description

MIN_CLIPS, MAX_CLIPS = 3, 8
EDITED = "edited while it ran"


class Rechecked:
    """What one model gave, under any settings. To retire it is to start a new generation of keys."""

    def __init__(
        self,
        store: Store,
        kind: str,
        name: str,
        identity: str,
        clips: Mapping[str, Hashable],
        ask_again: Callable[[list[str]], dict[str, Any]],
        text_of: Callable[[Any], str],
    ) -> None:
        """`kind` is the keys' prefix, `clips` has what each is about, and `text_of` gives what must not change."""
        self._store, self._kind, self._name, self._key = store, kind, name, f"model:{identity}"
        self._clips, self._ask_again, self._text_of = clips, ask_again, text_of
        self._run = uuid4().hex[:8]
        self._record: dict[str, Any] = {}

    def get(self, keys: Collection[str]) -> dict[str, Any]:
        """What can be served. A question that fails when it is asked again has failed."""
        self._record = self._store.get([self._key]).get(self._key, {})
        stored, clips = self._get(self._kind, keys), self._clips
        texts = {key: self._text_of(value) for key, value in stored.items()}
        if cause := self._known_change():
            return self._retire(cause)
        again = self._ask_again(spot_checks(clips, texts, self._get("origin", stored))) if stored else {}
        if cause := self._change_shown_by_asking():
            return self._retire(cause)
        for key, reply in again.items():
            if not isinstance(reply, Failure) and (text := self._text_of(reply)) != texts[key]:
                return self._retire(
                    f"asked again about {clips[key]}, it said {text[:80]!r} and not {texts[key][:80]!r}, "
                    f"so it has changed or its {self._kind}s vary"
                )
        return stored | {key: reply for key, reply in again.items() if isinstance(reply, Failure)}

    def put(self, values: Mapping[str, Any]) -> None:
        entries: dict[str, object] = {self._key: {"generation": None} | self._record}
        for key, value in values.items():
            entries |= {self._entry(self._kind, key): value, self._entry("origin", key): self._run}
        self._store.put(entries)

    def _known_change(self) -> str | None:
        return None

    def _change_shown_by_asking(self) -> str | None:
        return None

    def _retire(self, cause: str) -> dict[str, Any]:
        print(f"note: the stored {self._kind}s of {self._name} are retired: {cause}", file=sys.stderr, flush=True)
        self._record = {"generation": self._run}
        self.put({})
        return {}

    def _entry(self, kind: str, key: str) -> str:
        generation = self._record.get("generation")
        return f"{kind}:{digest(key, generation) if generation else key.partition(':')[2]}"

    def _get(self, kind: str, keys: Collection[str]) -> dict[str, Any]:
        entries = {self._entry(kind, key): key for key in keys}
        return {entries[entry]: value for entry, value in self._store.get(entries).items()}


class Reuse(Rechecked):
    """A model's answers, which also depend on its code."""

    def __init__(
        self,
        store: Store,
        description: Description,
        digests: Mapping[Path, str],
        clips: Mapping[str, Hashable],
        ask_again: Callable[[list[str]], dict[str, Any]],
    ) -> None:
        self._description, self._model = description, description.model
        files = [digests[path] for path in description.files]
        identity = digest(self._model.target, self._model.serving.revision, files)
        super().__init__(store, "answer", self._model.name, identity, clips, ask_again, itemgetter("text"))
        self._ran: dict[str, str | None] = {}
        """The digest of each file of code that the model has run so far, by its path."""

    def saw_run(self, code: Collection[Path]) -> None:
        folder, keyed = self._model.folder, set(self._description.files)
        names = {str(path.relative_to(folder) if path.is_relative_to(folder) else path) for path in set(code) - keyed}
        for name, content in self._digests(sorted(names - self._ran.keys())).items():
            is_edited = content and (folder / name).stat().st_ctime > self._description.started
            self._ran[name] = EDITED if is_edited else content

    def put(self, values: Mapping[str, Any]) -> None:
        self._record["code"] = self._ran | self._code
        super().put(values)

    @property
    def _code(self) -> dict[str, str | None]:
        """As `_ran`, for the stored answers."""
        return dict(self._record.get("code", {}))

    def _known_change(self) -> str | None:
        code = self._code
        return next((f"{name} has changed" for name, now in self._digests(code).items() if now != code[name]), None)

    def _change_shown_by_asking(self) -> str | None:
        """These questions were all asked before, so the code that answers them must be known."""
        known = set(self._code.values())
        unknown = [name for name, content in self._ran.items() if content not in known]
        return f"they are not known to come from this {unknown[0]}" if unknown else None

    def _digests(self, names: Collection[str]) -> dict[str, str | None]:
        found = self._store.file_digests(self._model.folder / name for name in names) if names else {}
        return {name: found.get(self._model.folder / name) for name in names}


def spot_checks(clips: Mapping[str, Hashable], texts: Mapping[str, str], origins: Mapping[str, str]) -> list[str]:
    """The keys of a few clips, which cover the runs that made the answers and then the different answers.

    Ties fall at random, so that a change to a few answers does not hide from run after run.
    """
    by_clip = defaultdict(list)
    for key in texts:
        by_clip[clips[key]].append(key)
    waiting = random.sample(list(by_clip.values()), len(by_clip))
    chosen: list[str] = []
    new_runs, new_texts = {origins.get(key) for key in texts}, set(texts.values())

    def adds(keys: list[str]) -> tuple[bool, bool]:
        return any(origins.get(key) in new_runs for key in keys), any(texts[key] in new_texts for key in keys)

    for count in range(min(MAX_CLIPS, len(waiting))):
        if count >= MIN_CLIPS and not new_runs and not new_texts:
            break
        waiting.remove(keys := max(waiting, key=adds))
        chosen += keys
        new_runs.difference_update(map(origins.get, keys))
        new_texts.difference_update(map(texts.get, keys))
    return chosen
