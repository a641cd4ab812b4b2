import os
import pty
import select
import subprocess
import sys

import pytest
import torch

import seqmill
from seqmill.data.corpora.dialogue.conversation import Conversation
from seqmill.engine.trained.chatbot import ChatbotChat
from seqmill.models.char_rnn import CharRnn

COMMAND = [sys.executable, "-m", "seqmill", "chat", "--temperature", "0.1"]


@pytest.fixture
def chat(counter):
    return ChatbotChat(seqmill.load(counter.model), {"temperature": 0.1})


@pytest.fixture
def steps(chat, monkeypatch):
    """The tokens and the state of each call of the network."""
    calls, predict = [], CharRnn.predict

    def noted(model, tokens, state):
        calls.append((tokens, state if state is None else state.clone()))
        return predict(model, tokens, state)

    monkeypatch.setattr(CharRnn, "predict", noted)
    return calls


def answer(chat, line):
    return "".join(chat.respond(line))


@pytest.mark.parametrize(
    "line, expected",
    [
        ("--temperature 0.5", "[Temperature set to 0.5]"),
        ("--temperature -1", "[Temperature set to 0.001]"),
        ("--relevance 0.3", "[Relevance set to 0.3]"),
        ("--relevance -2", "[Relevance disabled]"),
        ("--topn 5", "[Top-n filtering set to 5]"),
        ("--topn 0", "[Top-n filtering disabled]"),
        ("--beam_width 0", "[Beam width set to 1]"),
        ("--reset", "[Model state reset]"),
    ],
)
def test_commands_answer_as_the_original_and_reach_no_model(chat, steps, line, expected):
    assert answer(chat, line) == expected
    assert not steps and not len(chat.said)


@pytest.mark.parametrize(
    "line", ["--topn 1.5", "--temperature", "--relevance nan", "--beam_width 9999", "--topn 1 2"]
)
def test_a_bad_number_changes_nothing(chat, line):
    before = answer(chat, "--help")
    assert answer(chat, line).startswith("[Nothing changed.")
    assert answer(chat, "--help") == before


def test_a_command_changes_the_replies(chat):
    answer(chat, "--temperature 1000")
    assert answer(chat, "one") != "two"
    answer(chat, "--reset")
    answer(chat, "--topn 1")
    assert answer(chat, "one") == "two"


@torch.inference_mode()
def test_replies_stream_and_start_from_the_state_of_the_transcript(counter, chat, steps):
    model = seqmill.load(counter.model).model

    def assert_answers(line, reply, after):
        steps.clear()
        assert answer(chat, line) == reply
        # The last newline to be read by itself is the first step of the reply.
        state = [state for tokens, state in steps if tokens.tolist() == [[newline]]][-1]
        said = model.vocabulary.encode(Conversation.from_input([*after, line]))
        torch.testing.assert_close(state, model.step_scorer([{"tokens": said}]).state)

    newline = model.vocabulary.newline
    answer(chat, "--beam_width 1")
    assert list(chat.respond("four")) == ["f", "i", "v", "e", " 😀"]
    assert_answers("six", "one", after=["four", "five 😀"])
    broken_off = chat.respond("two")
    assert next(broken_off) == "t"
    assert_answers("one", "two", after=["four", "five 😀", "six", "one"])
    answer(chat, "--reset")
    assert_answers("six", "one", after=[])


def test_an_answer_costs_no_more_as_the_conversation_grows(chat, steps):
    answer(chat, "--beam_width 1")
    costs = []
    for line in ["one", "três", "five 😀"] * 3:
        steps.clear()
        answer(chat, line)
        costs.append(sum(tokens.numel() for tokens, _ in steps))
    assert costs[3:6] == costs[6:]


def test_lines_from_a_pipe_get_one_line_each_in_any_locale(counter):
    typed = "one\n--reset\r\ntrês\n".encode() + b"\xff\n\n"
    environment = {**os.environ, "LC_ALL": "C"}
    shown = subprocess.check_output([*COMMAND, counter.model], input=typed, env=environment)
    assert shown.startswith(b"two\n[Model state reset]\nfour\n")
    assert shown.count(b"\n") == 5


def test_a_chat_in_a_terminal(counter):
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen([*COMMAND, counter.model], **streams)

    def until_prompt():
        shown = b""
        while not shown.endswith(b"> "):
            assert select.select([keyboard], [], [], 120)[0], shown
            shown += os.read(keyboard, 1000)
        return shown.decode()

    try:
        assert "Ctrl-D" in until_prompt()
        os.write(keyboard, b"four\n")
        assert "five 😀\r\n" in until_prompt()
        os.write(keyboard, b"\x04")
        assert process.wait(120) == 0
    finally:
        process.kill()
        os.close(keyboard)
        os.close(terminal)
