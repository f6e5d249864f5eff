"""Tasks as users write them, and how replies to them are marked."""

import json

import pytest

from wcompress import WcompressError, WcompressWarning
from wcompress.data.dataset import open_dataset
from wcompress.data.tasks.apart import without
from wcompress.data.tasks.labels import task_of_labels
from wcompress.data.tasks.marking import is_right, loops
from wcompress.data.tasks.prompts import tasks_for_writing
from wcompress.data.tasks.rows import Rows
from wcompress.data.tasks.searches import task_of_searches
from wcompress.data.tasks.task import Match, Reading

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "unit": {"type": "string", "default": "C"}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": PROPERTIES}}}]
CALL = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "12", "days": 2}'}}
ASKED = {"role": "user", "content": "Will it rain?"}


def rows_of(dataset, **reading):
    return Rows(open_dataset(dataset, reading.get("text_field")), Reading(**reading))


def items_of(dataset, **reading):
    return [item for task in tasks_for_writing(rows_of(dataset, **reading)) for item in task.items]


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ({"expected": "Paris"}, ["paris.", ' "Paris" ', "**Paris**"], ["Not Paris", ""]),
        ({"answers": ["UK", "Britain"]}, ["uk", "Britain"], ["UK, Britain"]),
        ({"answer": "2 * 617 = 1234\n#### 1,234"}, ["So it is $1,234.00.", r"\boxed{1234} in 2 steps"], ["1234 or 5"]),
        ({"target": -0.5}, ["It is -1/2", "x = -.5"], ["3-0.5", "none"]),
        ({"answer": "3,5"}, ["3.5 kg"], ["35"]),
        ({"answer": "1.44E+02"}, ["144"], ["1.44"]),
        ({"pattern": r"^\d{5}$"}, ["02134"], ["zip 02134"]),
        ({"expected": {"a": [1, True]}}, ['Here:\n```json\n{"a": [1.0, true]}\n```'], ['{"a": [1, 1]}', '{"a": [1']),
        ({"expected": '{"a": 1}'}, ['It is {"a": 1}.'], ['{"b": {"a": 1}']),
        ({"schema": {"type": "object", "required": ["a"]}}, ['{"a": 0}'], ["{}", "a"]),
    ],
)
def test_replies_are_marked_as_the_answer_suggests(answer, right, wrong):
    (item,) = items_of([{"prompt": "Say it.", **answer}])
    assert [is_right(item, reply) for reply in right + wrong] == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, {"role": "assistant", "content": None, "tool_calls": [CALL]}], "tools": TOOLS},
        {"prompt": "Will it rain?", "tools": json.dumps(TOOLS), "Expected": json.dumps([CALL])},
        {"messages": [ASKED], "functions": [TOOLS[0]["function"]], "expected": CALL["function"]},
        {
            "question": [[ASKED]],
            "function": TOOLS,
            "ground_truth": [{"weather": {"city": ["12"], "days": [2], "unit": ["C", ""]}}],
        },
    ],
)
def test_calls_are_read_in_every_familys_spelling(row):
    (item,) = items_of([row])
    assert (item.match, item.asked) == (Match.CALLS, "Will it rain?")
    arguments = '{"city": "12", "days": 2}'
    right = [
        f'<tool_call>\n{{"name": "weather", "arguments": {arguments}}}\n</tool_call>',
        '<tool_call>[{"name": "weather", "arguments": {"days": 2, "city": "12", "unit": "C"}}]</tool_call>',
        f'<|python_tag|>{{"name": "weather", "parameters": {arguments}}}',
        f"[TOOL_CALLS]weather[ARGS]{arguments}",
        f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{arguments}",
        "<function=weather>\n<parameter=city>\n12\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>",
        '<|tool_call>call:weather{city:<|"|>12<|"|>,days:2}<tool_call|>',
        '<|tool_call_start|>[weather(city="12", days=2)]<|tool_call_end|>',
    ]
    assert [reply for reply in right if not is_right(item, reply)] == []
    wrong = [right[0] * 2, right[0][:-20], "It will.", *(each.replace("12", "13") for each in right)]
    wrong += [each.replace("weather", "news") for each in right]
    assert [reply for reply in wrong if is_right(item, reply)] == []


def test_an_item_may_expect_no_call():
    (item,) = items_of([{"prompt": "Hello", "tools": TOOLS, "expected": []}])
    replies = ["Hello!", json.dumps(CALL), '<tool_call>{"name": "weath']
    assert [is_right(item, reply) for reply in replies] == [True, False, False]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.jsonl",
            '{"query": "Q?", "choices": ["x y", "z"], "gold": 1}\n{"query": "R?", "choices": ["u", "v"], "gold": 0}',
        ),
        ("a.csv", "\ufeffQuiz, March\r\n\r\nQuestion;A;B;Answer\r\nQ?;x y;z;b\r\n;;;\r\nR?;u;v;A\r\n"),
        ("a.tsv", "prompt\tOption 1\tOption 2\tcorrect\nQ?\tx y\tz\t2\nR?\tu\tv\t1\n"),
        ("a.csv", 'question,choices,answer\nQ?,"[""x y"", ""z""]",Z\nR?,"[""u"", ""v""]",u\n'),
        (
            "a.json",
            '{"data": [{"question": "Q?", "choices": {"text": ["x y", "z"], "label": ["1", "2"]}, "answerKey": "2"},'
            '{"question": "R?", "choices": {"A": "u", "B": "v"}, "answerKey": "A"}]}',
        ),
    ],
)
def test_choices_are_the_same_however_they_are_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    found = [(item.prompt, item.choices, item.expected) for item in items_of(tmp_path / name)]
    assert found == [("Q?", ["x y", "z"], 1), ("R?", ["u", "v"], 0)]


def test_a_file_of_one_question_is_not_taken_for_a_list_of_its_choices(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"question": "Q?", "options": ["x", "z"], "answer": "B"}')
    assert [item.expected for item in items_of(tmp_path / "a.jsonl")] == [1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"choices": ["1", "0"], "answer": 0}, "could be a choice's text or its place"),
        ({"choices": ["a b", "c d"], "answer": "E"}, "none of its 2 choices"),
        ({"pattern": "("}, "no regular expression"),
        ({"schema": {"type": "thing"}}, "schema that is not valid"),
        ({"tools": TOOLS, "expected": {"name": "news", "arguments": {}}}, "its tools are: weather"),
        ({"tools": TOOLS, "expected": "sunny"}, "is no call"),
        ({"expected": json.loads("[" * 70 + "]" * 70)}, "nested more than 64 deep"),
    ],
)
def test_a_bad_item_is_named_with_its_fault(row, message):
    with pytest.raises(WcompressError, match=f"Item 1 of the dataset .*{message}"):
        items_of([{"prompt": "Q?", **row}])


def test_a_schema_fetches_nothing():
    (item,) = items_of([{"prompt": "Q?", "schema": {"$ref": "other.json"}}])
    with pytest.raises(WcompressError, match="which is not in it"):
        is_right(item, "{}")


def test_what_is_not_scored_is_said():
    rows = rows_of([{"prompt": "A?", "expected": "a", "gold_label": "x"}, {"prompt": "B?", "expected": " "}])
    assert len(tasks_for_writing(rows)[0].items) == 1
    assert rows.unused() == ["gold label"]
    assert "1 of the 2 items of the given texts have no answer" in rows.notes[0]
    rows = rows_of([{"text": "A fine film.", "label": "good"}])
    assert (tasks_for_writing(rows), rows.unused()) == ([], ["label"])
    with pytest.raises(WcompressError, match="no field 'truth' for `answer_field`"):
        rows_of([{"prompt": "A?"}], answer_field="truth")


def test_references_transcripts_and_bare_prompts():
    long = "It is a long story, which takes many more words than eight to tell."
    (pair,) = items_of([{"translation": {"de": "Hallo", "en": "Hello"}}], text_field="en", system="To German:")
    assert (pair.match, pair.asked, pair.expected, pair.prompt[0]["content"]) == (
        "chrf",
        "Hello",
        ["Hallo"],
        "To German:",
    )
    chats = items_of([[ASKED, {"role": "assistant", "content": long}]] * 50)
    assert (len(chats), chats[0].match, chats[0].prompt) == (32, Match.CHRF, [ASKED])
    assert [item.match for item in items_of([{"prompt": "Hello"}])] == [Match.NONE]


def test_labels_are_numbers_or_the_models_names():
    classes = {0: "NEGATIVE", 1: "POSITIVE, good"}
    rows = [{"text": "a b", "label": label} for label in ("negative", 1, "1.0", "Good", -1)]
    assert [item.expected for item in task_of_labels(rows_of(rows), classes)[0].items] == [0, 1, 1, 1]
    with pytest.raises(WcompressError, match=r"Item 6 .* has the label 'postive'"):
        task_of_labels(rows_of([*rows, {"text": "a b", "label": "postive"}]), classes)
    with pytest.warns(WcompressWarning, match="the label 'sports'"):
        assert task_of_labels(rows_of([{"text": "a b", "label": "sports"}]), classes) == []


def test_queries_know_which_passages_answer_them():
    rows = [{"query": "q", "passage": "yes", "label": 1}, {"query": "q", "passage": "no", "label": "0"}]
    for given in (rows, [{"Query": "q", "positive": '["yes"]', "negatives": ["no"]}]):
        (item,) = task_of_searches(rows_of(given))[0].items
        assert (item.expected, item.choices) == (["yes"], ["no"])
    assert task_of_searches(rows_of([{"query": "q", "passages": ["a", "b"]}])) == []


def test_a_loop_is_a_repeated_ending():
    assert loops([9, 8, *[1, 2, 3] * 12])
    assert loops([*range(40)] * 3)
    assert not loops([*range(40)] * 2)
    assert not loops([*[1] * 40, *range(10)])


def test_calibration_never_sees_a_scored_item():
    question = "How many legs do three spiders and two beetles have?"
    items = items_of([{"prompt": question, "expected": 36}])
    texts = ["Other words.", f"Quiz:  {question.upper()} 36", [{"role": "user", "content": question}]]
    with pytest.warns(WcompressWarning, match="Calibration leaves them out"):
        assert list(without(open_dataset(texts), items).items) == ["Other words."]
    with pytest.raises(WcompressError, match="holds only items that are scored"):
        list(without(open_dataset(texts[1:]), items).items)
