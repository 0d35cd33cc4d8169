"""Whether a model that only returns text is still the one that gave its stored answers.

Their keys cover what is known when it starts. This adds the code that it went on to run, and asking again.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from pathlib import Path
from typing import Any
from uuid import uuid4

from ..base.files import digest
from ..compute.fill import Failure
from ..compute.store import Store
from .descriptions import Description

MIN_CLIPS, MAX_CLIPS = 3, 8
EDITED = "edited while it ran"


class Reuse:
    """One model's stored answers, under any settings. To retire them is to start a new generation of keys."""

    def __init__(
        self,
        store: Store,
        description: Description,
        digests: Mapping[Path, str],
        clips: Mapping[str, Hashable],
        ask_again: Callable[[list[str]], dict[str, Any]],
    ) -> None:
        """`clips` has each key's clip."""
        self._clips, self._ask_again = clips, ask_again
        self._store, self._description, self._model = store, description, description.model
        files = [digests[path] for path in description.files]
        self._key = "model:" + digest(self._model.target, self._model.serving.revision, files)
        self._run = uuid4().hex[:8]
        self._ran: dict[str, str | None] = {}
        """The digest of each file of code that the model has run so far, by its path."""

    def get(self, keys: Collection[str]) -> dict[str, Any]:
        """What can be served. A question that fails when it is asked again has failed."""
        record = self._store.get([self._key]).get(self._key, {})
        self._generation, self._code = record.get("generation"), record.get("code", {})
        stored, clips = self._get("answer", keys), self._clips
        texts = {key: answer["text"] for key, answer in stored.items()}
        if changed := [name for name, now in self._digests(self._code).items() if now != self._code[name]]:
            return self._retire(f"{changed[0]} has changed")
        again = self._ask_again(spot_checks(clips, texts, self._get("origin", stored))) if stored else {}
        # These questions were all asked before, so the code that answers them must be known.
        known = set(self._code.values())
        if unknown := [name for name, content in self._ran.items() if content not in known]:
            return self._retire(f"they are not known to come from this {unknown[0]}")
        for key, reply in again.items():
            if not isinstance(reply, Failure) and reply["text"] != texts[key]:
                return self._retire(
                    f"asked again about {clips[key]}, it said {reply['text'][:80]!r} and not {texts[key][:80]!r}, "
                    "so it has changed or its answers vary"
                )
        return stored | {key: reply for key, reply in again.items() if isinstance(reply, Failure)}

    def saw_run(self, code: Collection[Path]) -> None:
        folder, keyed = self._model.folder, set(self._description.files)
        names = {str(path.relative_to(folder) if path.is_relative_to(folder) else path) for path in set(code) - keyed}
        for name, content in self._digests(sorted(names - self._ran.keys())).items():
            is_edited = content and (folder / name).stat().st_ctime > self._description.started
            self._ran[name] = EDITED if is_edited else content

    def put(self, answers: Mapping[str, Any]) -> None:
        self._code = self._ran | self._code
        entries: dict[str, object] = {self._key: {"generation": self._generation, "code": self._code}}
        for key, answer in answers.items():
            entries |= {self._entry("answer", key): answer, self._entry("origin", key): self._run}
        self._store.put(entries)

    def _retire(self, cause: str) -> dict[str, Any]:
        print(f"note: the stored answers of {self._model.name} are retired: {cause}", file=sys.stderr, flush=True)
        self._generation, self._code = self._run, {}
        self.put({})
        return {}

    def _digests(self, names: Collection[str]) -> dict[str, str | None]:
        found = self._store.file_digests(self._model.folder / name for name in names) if names else {}
        return {name: found.get(self._model.folder / name) for name in names}

    def _entry(self, kind: str, key: str) -> str:
        return f"{kind}:{digest(key, self._generation) if self._generation else key.partition(':')[2]}"

    def _get(self, kind: str, keys: Collection[str]) -> dict[str, Any]:
        entries = {self._entry(kind, key): key for key in keys}
        return {entries[entry]: value for entry, value in self._store.get(entries).items()}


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
