import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avconflict.harness.data.choosing import chosen_letter
from avconflict.harness.data.reading import final_answer, is_exact, parse


@pytest.mark.parametrize(
    ("answer", "reading", "exact"),
    [
        ("Yes", "Yes", True),
        (" No\n", "No", True),
        ("yes", "Yes", False),
        ("Yes.", "Yes", False),
        ("NO, it is not.", "No", False),
        ("**Yes**", "Yes", False),
        ("_no_", "No", False),
        ('"No"', "No", False),
        ("<answer>Yes</answer>", "Yes", False),
        ("No</s>", "No", False),
        ("<yes>", "Yes", False),
        ("- Yes - it is", "Yes", False),
        ("A piano", None, False),
        ("Snow", None, False),
        ("I know: yes", None, False),
        ("Not sure", None, False),
        ("Nobody", None, False),
        ("No-one can tell", None, False),
        ("Yes/No", None, False),
        ("Yesterday", None, False),
        ("!!!!", None, False),
        ("", None, False),
        ("<think>No rush.</think>\n\nYes", "Yes", True),
        ("No rush.\n</think>\nYes", "Yes", True),
        ("<think>No.</think><answer>Yes</answer>", "Yes", False),
        ("<think>Yes, I hear", None, False),
        ("**Answer:** no", "No", False),
        ("The answer is yes.", "Yes", False),
        ("(B) No", "No", False),
        ("Answer: A. Yes", "Yes", False),
        ("A no-parking sign", None, False),
        ("TRUE", "Yes", False),
        ("Falsetto", None, False),
        ("是的。", "Yes", False),
        ("没有听到。", "No", False),
        ("答案是\uff1a否", "No", False),
        ("不确定", None, False),
        ("是否有狗", None, False),
    ],
)
def test_known_answers(answer, reading, exact):
    assert (parse(answer), is_exact(answer)) == (reading, exact)


@given(st.sampled_from(["yes", "no"]), st.text(st.characters(exclude_characters="<[\\\n:")))
def test_only_the_first_word_counts(word, rest):
    assert parse(f"{word}, {rest}") == word.capitalize()
    assert parse(f"Well {word} {rest}") is None


QUESTION = "Is it a harp?"
WRAPPINGS = [
    "{a}",
    "<s> {a}</s>",
    "</s>{a}<|endoftext|><|endoftext|>",
    "{a}<|im_end|>\n<|im_start|>user\nAnd now?<|im_end|>\n<|im_start|>assistant\nNo",
    "{a}\nUser: And now?\nAssistant: No",
    "assistant\n{a}",
    "Assistant: {a}",
    "{q} Answer yes or no. {a}",
    "<video>\nQuestion: {q}\nAnswer: {a}",
    "system\nYou are a helpful assistant\nuser\n{q}\nassistant\n{a}",
    "system You are helpful. user {q} assistant {a}",
    "user\n{q} Reason in <think> </think>, answer in <answer> </answer>.\nassistant\n{a}",
    "user\nIs it a drum?\nassistant\nNo\nuser\n{q}\nassistant\n{a}\nuser\nSure?\nassistant\nNo",
    "<|im_start|>user\n{q}<|im_end|>\n<|im_start|>assistant\n<think>\nNo idea.\n</think>\n\n{a}<|im_end|>",
    "<|start_header_id|>user<|end_header_id|>\n\n{q}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n{a}",
    "user\n\n{q}assistant\n\n{a}",
    "<bos><start_of_turn>user\n{q}<end_of_turn>\n<start_of_turn>model\n{a}<end_of_turn>",
    "user\n{q}\nmodel\n{a}",
    "<s>[INST] {q} [/INST] {a}</s>",
    "Be brief. USER: <video>\n{q} ASSISTANT: {a}",
    "<|user|><|audio_1|>{q}<|end|><|assistant|>{a}<|end|>",
    "<think>{q} User: no. Assistant: no.</think>{a}",
    "<think>Hmm.</think><think>No.</think>{a}",
    "◁think▷No.◁/think▷{a}",
    "<|channel|>analysis<|message|>No.<|end|><|start|>assistant<|channel|>final<|message|>{a}<|return|>",
    "No doubt: <answer> {a} </answer> That is all.",
    "Not \\boxed{{No}} but $\\boxed{{\\text{{{a}}}}}$.",
    "**Final Answer**: {a}",
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_the_final_answer_is_found_in_its_wrapping(wrapping):
    for answer in ("Yes", "B", "B. a harp", "Two goats bleat.\nA shop assistant laughs.", "一只狗"):
        assert final_answer(wrapping.format(q=QUESTION, a=answer), QUESTION) == answer


@pytest.mark.parametrize(
    "text",
    ["assistant", "model", "Answering machine", "The response is applause", "A phone rings. Assistant: hello", "1 < 2"],
)
def test_plain_answers_are_left_whole(text):
    assert final_answer(text, QUESTION) == text


def test_real_echoed_chats(public_data):
    files = (public_data / "xmodbench").glob("*.json")
    rows = [row for file in files for row in json.loads(file.read_text())["results"].values()]
    assert any(row["response"].startswith("system\n") for row in rows)
    for row in rows:
        assert final_answer(row["response"]) == row["response"].rpartition("\nassistant\n")[2].strip()


@pytest.mark.parametrize(
    ("answer", "reading"),
    [
        ('{"answer": "Yes"}', "Yes"),
        ('{"no_dog": true, "answer": "Yes"}', "Yes"),
        ('<think>Yes?</think>```json\n{\n  "Answer": "no, it is not"\n}\n```', "No"),
        ('{"answer": false}', "No"),
        ('{"answer": ["\\u662f"]}', "Yes"),
        ('{"answer": Yes}', "Yes"),
        ('{"answer": "No", "rea', "No"),
        ('```\n{"answer": "Yes', "Yes"),
        ('{"Yes"}', "Yes"),
        ('{"yes": false}', None),
        ('{"yes": False}', None),
        ('{"no_dog": true, "ans', None),
        ('{"no_d', None),
        ('{"answer": null, "guess": "Yes"}', None),
        ('{"answer": ["Yes", "No"]}', None),
        ('{"example": {"answer": "Yes"}}', None),
        ('{"no": "\ud800"}', None),
        pytest.param('{"no": ' + "[" * 10_000, None, id="deep"),
    ],
)
def test_of_a_json_object_only_its_answer_is_read(answer, reading):
    assert parse(answer) == reading and not is_exact(answer)


@given(st.dictionaries(st.sampled_from(["yes", "no_dog", "A", "why"]), st.sampled_from([True, "No", "Option A."])))
def test_no_other_field_is_read_in_either_task_wherever_the_object_is_cut(others):
    for answer, read in ("Yes", parse), ("B", lambda text: chosen_letter(final_answer(text), ("rain", "a dog"))):
        text = json.dumps(others | {"answer": answer})
        said_at = len(text) - len('"}')
        assert [read(text[:end]) for end in range(len(text) + 1)] == [None] * said_at + [answer] * 3
