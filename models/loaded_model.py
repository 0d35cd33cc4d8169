"""The one path from a clip to a prefix, for answers, probes and training. Each distinct input is encoded once."""

import math
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sized
from concurrent.futures import Executor, Future, wait
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import digest
from avconflict.harness.compute.features_folder import FeaturesFolder
from avconflict.harness.compute.replicas import time_limit
from avconflict.harness.compute.store import Stamp, stamp
from avconflict.harness.media.clip import BLANK_KEY, MUTE_KEY, Clip, open_clip
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.helpers import Decoding, in_this_process
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.media.remembered import RememberedDecoding

from .decoding.formulas import add_noise
from .family import Family, Features, Sense
from .stored_features import StoredFeatures
from .tokens import Modality, Tokens

_Key = tuple[str, str]
"""A sense's name and key."""


@dataclass
class View:
    """A clip as one variant takes it in."""

    clip: Clip
    inputs: Inputs
    senses: dict[str, Sense]

    def asked(self, question: str) -> "View":
        """For towers that read the question."""
        senses = {
            name: replace(sense, key=f"{sense.key}-{digest(question)}", encode=partial(sense.encode, question=question))
            for name, sense in self.senses.items()
        }
        return replace(self, senses=senses)


class LoadedModel:
    def __init__(
        self,
        family: Family,
        decoding: Decoding = in_this_process,
        kept_bytes: float = math.inf,
        folder: FeaturesFolder | None = None,
    ) -> None:
        """Past `kept_bytes`, the features used longest ago leave memory. With a `folder`, end with `flush`."""
        self.family, self._decoding, self._kept_bytes, self._stored = family, decoding, kept_bytes, None
        if folder and family.loaded_towers:
            self._decoding, self._stored = RememberedDecoding(decoding, folder), StoredFeatures(family, folder)
        self.encoded_clips: set[ClipFiles] = set()
        """Those for whose prefixes a tower ran."""
        self._tower_runs = 0
        self._ahead: dict[_Key, Future[Any]] = {}
        self._fetched: dict[_Key, Any] = {}
        self._features: OrderedDict[_Key, Any] = OrderedDict(family.emptied.values())
        self._held_bytes = sum(map(_bytes, self._features.values()))

    def views(self, files: ClipFiles, inputs: Inputs, variants: Iterable[Path | None]) -> list[View]:
        files, variants = ClipFiles.of(files), list(variants)
        adapters = [path for variant in variants if variant for path in variant.glob("adapter_*")]
        stamps = {path: stamp(path) for path in files.paths} | {
            path: self.family.first_stamp(path) for path in adapters
        }
        clip = open_clip(files, inputs, self._decoding)
        with time_limit(files.patience):  # A muted sound is decoded for its length.
            return [View(clip, inputs, _guarded(self.family.senses(clip, inputs, v), files, stamps)) for v in variants]

    def is_stored(self, name: str, sense: Sense) -> bool:
        return self._stored is not None and self._stored.has(name, sense)

    def read_ahead(self, views: Iterable[View], threads: Executor, noised: Iterable[View] = ()) -> None:
        """Fetches their features from disk, or else decodes, in place of what was read ahead before.

        Those that will be `noised` are decoded in any case.
        """
        wanted = {key: sense for key, sense in _senses(views).items() if key not in self._features}
        found = zip(wanted, threads.map(self._fetch, (name for name, _ in wanted), wanted.values()), strict=True)
        self._fetched = {key: features for key, features in found if features is not None}
        unseen = {key: sense for key, sense in wanted.items() if key not in self._fetched}
        self._ahead = {key: threads.submit(sense.read) for key, sense in (unseen | _senses(noised)).items()}
        wait(self._ahead.values())

    def features(self, name: str, sense: Sense) -> Any:
        """From memory or disk, or else encoded and stored. They may be on any device.

        The sense's variant must be in use.
        """
        key = name, sense.key
        if key not in self._features:
            features = self._fetched.pop(key, None)
            features = self._fetch(name, sense) if features is None and key not in self._ahead else features
            self._features[key] = self._encoded(name, sense) if features is None else features
            self._held_bytes += _bytes(self._features[key])
            if sense.key.startswith((BLANK_KEY, MUTE_KEY)):
                self.family.emptied[name] = key, self._features[key]
        self._features.move_to_end(key)
        features = self._features[key]
        while self._held_bytes > self._kept_bytes:
            self._held_bytes -= _bytes(self._features.popitem(last=False)[1])
        return features if torch.is_inference_mode_enabled() else tree_map_only(Tensor, _ordinary, features)

    def flush(self) -> None:
        """Waits until all that was encoded is stored."""
        if self._stored:
            self._stored.flush()

    def encode(self, view: View) -> Tokens:
        """Its prefix. The view's variant must be in use."""
        runs = self._tower_runs
        features = {name: self.features(name, sense) for name, sense in view.senses.items()}
        if self._tower_runs > runs:
            self.encoded_clips.add(view.clip.files)
        return self.family.prefix(features, view.inputs)

    def noised(self, view: View, question: str, modalities: frozenset[Modality], seed: int, before: str = "") -> Tokens:
        """The noise depends on the clip's content, the question, the branch and the seed, and on nothing else."""
        content = digest([track and track.fingerprint for track in (view.clip.info.video, view.clip.info.audio)])
        drawn_for = digest(content, before + question, sorted(modalities), seed)
        noise = partial(add_noise, random=torch.Generator().manual_seed(int(drawn_for[:15], 16)))
        features = {}
        for name, sense in view.senses.items():
            distorted = self.family.distorted(name, self._decoded(name, sense), modalities, noise)
            features[name] = self.features(name, sense) if distorted is None else sense.encode(distorted)
        self.encoded_clips.update([view.clip.files] if features else [])
        prefix = self.family.prefix(features, view.inputs)
        return self.family.prefaced(prefix, before, view.inputs) if before else prefix

    def question_ids(self, prefix: Tokens, questions: Iterable[str], inputs: Inputs) -> list[list[int]]:
        asked = [self.family.question_ids(question, inputs, given=prefix.senses) for question in questions]
        self.refuse_overlong(prefix, max(asked, key=len))
        return asked

    def refuse_overlong(self, prefix: Tokens, question: Sized) -> None:
        needed = prefix.next_position + len(question)
        if needed > (limit := self.family.stack.config.max_position_embeddings):
            raise InputError(f"the clip and question take {needed:,} positions, but the model has {limit:,}")

    def _decoded(self, name: str, sense: Sense) -> Any:
        ahead = self._ahead.get((name, sense.key))
        return ahead.result() if ahead else sense.read()

    def _fetch(self, name: str, sense: Sense) -> Any:
        return self._stored.get(name, sense) if self._stored else None

    @torch.no_grad()
    def _encoded(self, name: str, sense: Sense) -> Any:
        # A trainer's autocast must not change what a tower that we loaded gives.
        with torch.autocast(self.family.device.type, enabled=False) if self.family.loaded_towers else nullcontext():
            features = sense.encode(self._decoded(name, sense))
        self._tower_runs += 1
        if self._stored:
            self._stored.put(name, sense, features)
        return features


def _senses(views: Iterable[View]) -> dict[_Key, Sense]:
    return {(name, sense.key): sense for view in views for name, sense in view.senses.items()}


def _guarded(senses: dict[str, Sense], files: ClipFiles, stamps: Mapping[Path, Stamp | None]) -> dict[str, Sense]:
    def is_current() -> bool:
        return all(stamp(path) == before for path, before in stamps.items())

    limited = time_limit(files.patience)
    return {name: replace(sense, read=limited(sense.read), is_current=is_current) for name, sense in senses.items()}


def _ordinary(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor


def _bytes(features: Features | Tokens) -> int:
    tensors = [features.embeds, features.extras] if isinstance(features, Tokens) else features
    return sum(tensor.nbytes for tensor in tree_leaves(tensors))
