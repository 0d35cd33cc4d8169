"""Reading which option an answer chooses."""

import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avconflict.harness.data.questions import LETTERS
from avconflict.harness.results.items import Item

QUESTION = "What does person B hear?"
OPTIONS = ("A cat", "A dog barks", "Rain", "Vitamin C is sold")
LISTED = "A. A cat\nB. A dog barks\nC. Rain\nD. Vitamin C is sold"


def read(answer, options=OPTIONS, question=QUESTION):
    return Item("id", "v", "", question, "A", "unlabelled", answer, options=options).reading


CHOICES = {
    "A": ["A", "a", "A.", "(A)", "A. A cat", "cat", "It's a cat.", "The answer is A because it purrs", "A is correct"],
    "B": [
        *("B", " b) ", "[B]", "**B**", "B:", "Ｂ", "B.A dog barks", "B. A dog ba", "B (a dog barks)", "A dog barks"),  # noqa: RUF001
        *("a dog barks.", "Answer: B", "Option B", "The best answer is: (B)", "\\boxed{\\text{B}}", "答案是B。", "选B"),
        *(
            "<think>A or C?</think><answer>B</answer>",
            "I think it's B.",
            "B, not A",
            "Not A, but B.",
            '{"answer": "B"}',
        ),
        *("Option A is wrong. Option B is right.", "A dog barks (B)", "B\n\nA. A cat would purr.", "B - it barks"),
        "Based on the clip, the answer is B. Option C is too quiet.",
        f"user\n{QUESTION}\n{LISTED}\nassistant\nB",
        f"Select the best (A, B, C, or D).\n{QUESTION}\n{LISTED}\nThe best answer is: B",
        f"{QUESTION}\n{LISTED}\nB",
    ],
    "C": ["C", "Rain", "The sound is rain.", "rain, I think", "The answer is c."],
    "D": ["D", "Vitamin C is sold", "D. Vitamin C is sold.", "The answer is vitamin C is sold"],
    None: [
        *("", "Based on the clip...", "A man walks in.", "I think...", "Because", "Cannot tell", "E", "E. Snow", "Yes"),
        *("A or B", "A, B", "A and C", "B/C", "B. A dog barks\nC. Rain", "AB", "B or rain", "cat, rain", "N/A", "B?"),
        *("A. Rain", "(C) A cat", "Rain (A)", "The answer is B: rain", "It is not B.", "I don't think it's B."),
        *("He takes vitamin C.", "Person B speaks.", "Plan B", "C++ code", "D.C. is shown", "e.g. a bird", "B-roll"),
        *("There is no rain.", "Rain coats are sold.", "A is incorrect.", "A. Wait, it's B.", "<think>It is B"),
        *("The answer is A. No, the answer is B.", "Answer with A, B, C, or D.", LISTED, f"{QUESTION}\n{LISTED}"),
        *("A. A cat: no\nB. A dog barks: maybe", "A cat\nRain", "A 3-second clip", "A B C D", "The answer is A man."),
    ],
}


# Options that are only talked about, and choices that are taken back.
CHOICES[None] += [
    *("A is the least likely.", "B is a distractor.", "Option A is ruled out.", "A would be wrong.", "C is likely off"),
    *("A and C are wrong.", "A, C are not heard", "It could be A, but also B.", "Rain, so A", "Rain, then a cat."),
    *("I thought the answer is A, but it is C.", "Let's check each option:\nA. A cat - there is none", "Rain-soaked"),
    *("A (small) bird sings.", "It is rain, wind and thunder"),
]
CHOICES["B"] += [
    *("Option B (a dog barks) is correct.", "Option A (a cat) is a distractor, so B.", "I checked the options:\nB."),
    *("B is the most likely answer.", "Option B best describes it.", "Between B and C, I'd pick B.", "B. Not A."),
    *("A and C are wrong, so B.", "A is tempting, but it is B.", "La respuesta es B.", "So, B it is."),
    "B. a dog barks, loud and clear",
    "Let's check each option:\nA. A cat: none\nB. A dog barks: yes\nThe answer is B.",
]


@pytest.mark.parametrize(("answer", "letter"), [(own, letter) for letter in CHOICES for own in CHOICES[letter]])
def test_an_answer_chooses(answer, letter):
    assert read(answer) == letter


@pytest.mark.parametrize(
    ("options", "readings"),
    [
        (("Yes", "No"), {"No": "B", "Yes, it barks.": "A", "No idea": None, "I have no idea.": None, "B. Yes": None}),
        (("1", "1.5", "-1", "15"), {"1.5": "B", "-1": "C", "It is 15.": "D", "1": "A", "B. 1": None, "2": None}),
        (("1", "2"), {"1. A man enters": None, "First:\n2. Count them": None, "2.": "B"}),
        (("D", "C", "B", "A"), {"A": "A", "B. C": "B"}),
        (("dog", "cat", "Both A and B"), {"Both A and B": "C", "It is both A and B.": "C", "A and B": None}),
        (("dog", "dog and cat", "dog"), {"It is a dog and cat.": "B", "dog": None, "C. dog": "C"}),
        (("E", "Ready?"), {"It is (A) E.": "A", "So (B) 'Ready?'": "B", "A '100' is shown": None, "Ready?": "B"}),
        (("<5 s", ">5 s"), {">5 s": "B", "5 s": None}),
        (("狗叫", "下雨"), {"下雨": "B", "A. 下雨": None}),
        (tuple("klmnopqrst"), {"I": "I", "I think it is J.": "J", "I'm not sure": None, "I. s": "I"}),
    ],
)
def test_awkward_options(options, readings):
    assert {answer: read(answer, options) for answer in readings} == readings


WORDS = st.sampled_from(["dog", "red", "bell", "walks", "two", "piano", "slowly", "man"])
OFFERS = st.lists(st.lists(WORDS, min_size=1, max_size=3).map(" ".join), min_size=2, max_size=10, unique=True)
FORMS = st.sampled_from(["{0}", "{0}. {1}", "({0}) {1}.", "{1}", "The answer is **{0}**.", "I'd say it's {1}."])


@given(OFFERS, FORMS, st.data())
def test_every_option_can_be_chosen_and_a_contradiction_cannot(options, form, data):
    one, other = data.draw(st.permutations(range(len(options))))[:2]
    assert read(form.format(LETTERS[one], options[one]), options) == LETTERS[one]
    assert read(f"{LETTERS[one]}. {options[other]}", options) is None
    assert read(f"{LETTERS[one]} or {LETTERS[other]}", options) is None


@given(st.text("ABEIab .:()\n\ue000is*", max_size=30), st.lists(st.text("ABab .", max_size=4), min_size=2, max_size=4))
def test_any_text_gives_an_offered_letter_or_none(answer, options):
    assert read(answer, options) in [None, *LETTERS[: len(options)]]


@pytest.mark.parametrize("piece", [" ", "(", "A. ", "not ", "B, ", "rain ", "A. A cat ", "1.", "\n", "answer is "])
def test_the_cost_of_a_long_answer_is_linear(piece):
    def seconds(repeats):
        start = time.process_time()
        read(f"So B{piece * repeats}C")
        return time.process_time() - start

    assert seconds(4000) < 24 * seconds(500) + 0.05


def test_real_answers_are_read_as_the_one_letter_in_the_assistants_turn(public_data):
    counts = []
    for path in sorted((public_data / "xmodbench").glob("*.json")):
        rows = list(json.loads(path.read_text())["results"].values())
        readings = [read(row["response"], ("",) * 4, row["question"]) for row in rows]
        letters = [re.findall(r"\b[A-D]\b", row["response"].rpartition("\nassistant\n")[2]) for row in rows]
        assert [[own] if own else [] for own in readings] == letters
        counts.append((sum(own == row["correct_answer"] for own, row in zip(readings, rows, strict=True)), len(rows)))
    assert counts == [(52, 150), (853, 1000), (135, 465)]
