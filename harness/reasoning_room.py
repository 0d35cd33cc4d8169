"""Room to finish, for a model that the default token limits cut off before its answer."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from .compute.fill import Failure
from .data.prompting import REASONING_TOKENS
from .data.reading import is_exact, shows_reasoning
from .model.jobs import Answer, Reply
from .model.runner import Ask
from .results.items import Item

TRIALS = 8
AGAIN = f"asked again with {REASONING_TOKENS:,} tokens"


def with_room(
    replies: Mapping[Ask, Reply],
    answer: Callable[[Sequence[Ask]], Sequence[Reply]],
    read: Callable[[Ask, Reply], Item],
) -> tuple[dict[Ask, Reply], dict[Ask, str]]:
    """The replies to score, and a remark on those that were asked again.

    Reasoning that a template opened looks like any other text. So a few of a model's cut answers are let run, and
    the rest only if that helps: a model that is merely wordy, or broken, is not run at length on every question.
    """

    def is_answer(ask: Ask, reply: Reply) -> bool:
        item = read(ask, reply)
        return bool(item.reading if item.is_closed else item.final_answer)

    def again(asks: Sequence[Ask]) -> dict[Ask, Reply]:
        roomy = [replace(ask, prompt=replace(ask.prompt, max_new_tokens=REASONING_TOKENS)) for ask in asks]
        return dict(zip(asks, answer(roomy), strict=True)) if asks else {}

    def is_worth_a_trial(asks: Sequence[Ask]) -> bool:
        """A long answer is costly, and a local model is spared it if nothing that it is given invites reasoning."""
        given = [asks[0].setup.inputs.system_prompt or "", asks[0].prompt.joined().text]
        return not all(read(ask, replies[ask]).final_answer for ask in asks) or asks[0].model.may_reason(given)

    def helps(ask: Ask) -> bool:
        reply = longer.get(ask, replies[ask])
        return _reasons(reply) or (is_answer(ask, reply) and ask in unfinished)

    suspect = {
        ask: reply
        for ask, reply in replies.items()
        if isinstance(reply, Answer) and (reply.truncated or not ask.model.flags_truncation)
    }
    unfinished = {ask for ask, reply in suspect.items() if not is_answer(ask, reply)}
    cut = defaultdict(list)
    for ask in sorted(suspect, key=lambda ask: ask not in unfinished):
        if ask in unfinished or _may_be_cut(ask, suspect[ask]):
            cut[ask.model, ask.setup, ask.prompt.max_new_tokens].append(ask)
    unsure = [asks for asks in cut.values() if not any(_reasons(replies[ask]) for ask in asks)]
    trials = [ask for asks in unsure if is_worth_a_trial(asks) for ask in asks[:TRIALS]]
    longer = again(trials)
    needy = [ask for asks in cut.values() if any(map(helps, asks)) for ask in asks]
    longer |= again([ask for ask in needy if ask not in longer])
    remarks = dict.fromkeys(needy, f"were {AGAIN}, since the model needs room to reach its answer")
    for ask, reply in longer.items():
        if isinstance(reply, Failure):
            longer[ask] = Failure(f"{AGAIN} (--av-max-new-tokens sets another limit): {reply.cause}")
            remarks.setdefault(ask, f"may be cut short, and failed when {AGAIN}")
    return {**replies, **{ask: longer[ask] for ask in needy}}, remarks


def _reasons(reply: Reply) -> bool:
    return isinstance(reply, Answer) and shows_reasoning(reply.text)


def _may_be_cut(ask: Ask, reply: Answer) -> bool:
    # Workers and Python models return bare text. A token is at least a character, and a bare Yes or No is whole.
    return reply.truncated or (len(reply.text) >= ask.prompt.max_new_tokens and not is_exact(reply.text))
