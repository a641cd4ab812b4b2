"""Messages as a causal model's tokens: in its chat template, or else as lines of plain text."""

import json
import re
from copy import deepcopy
from datetime import date
from functools import cached_property
from itertools import count
from typing import Any

from jinja2 import TemplateError

from seqmill.data.pretrained.folder import Pretrained
from seqmill.data.pretrained.tokens import RunningText, spelling_out_special_tokens
from seqmill.errors import UserError

Message = dict[str, str]
TODAY = date(2025, 1, 1)
"""Some templates write the date, which would change a prompt between training and decoding."""
PROBE = "Xyzzy"


def message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def jinja_literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def plain_template(start: str, user: str) -> str:
    """For a model without a chat template. An answer is one line. It goes on where the user's
    message leaves off, as after `German:`, unless that ends with the item itself."""
    is_own_line = user.rstrip(" ").endswith(("}", "\n"))
    tail, gap = ("\n", "") if is_own_line else ("", " ")
    return (
        f"{{{{ {jinja_literal(start)} }}}}{{% for each in messages %}}"
        "{% if each.role == 'system' %}{{ each.content.rstrip() + '\\n\\n' }}"
        f"{{% elif each.role == 'user' %}}{{{{ each.content.rstrip() + {jinja_literal(tail)} }}}}"
        f"{{% else %}}{{{{ {jinja_literal(gap)} + each.content + '\\n' }}}}{{% endif %}}"
        "{% endfor %}"
    )


class Chat:
    """A message's content stays text, even where it looks like one of the template's markers."""

    def __init__(self, pretrained: Pretrained, user: str) -> None:
        """`user` is the text of `prompt.user`."""
        self._name, self.tokenizer = pretrained.name, pretrained.tokenizer
        self.is_plain = not self.tokenizer.chat_template
        self.template: str = (
            plain_template(self.tokenizer.decode([RunningText(pretrained).start]), user)
            if self.is_plain
            else self.tokenizer.get_chat_template()
        )
        self._markers = {
            token.content: number
            for number, token in self.tokenizer.added_tokens_decoder.items()
            if token.special or (token.content.strip() and token.content in self.template)
        }
        longest_first = sorted(self._markers, key=len, reverse=True)
        self._marker = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

        question = [message("user", "?")]
        self._before_answer = self._rendered(question)
        answered = self._rendered([*question, message("assistant", PROBE)], is_open=False)
        head, _, tail = answered.rpartition(PROBE)
        gap = head.removeprefix(self._before_answer)
        self._gap = gap if gap.isspace() else ""
        closing = self._marker.search(tail)
        self.end: int = self._markers[closing[0]] if closing else self.tokenizer.eos_token_id
        """The token that ends an answer."""
        if self.is_plain:
            self.end = self._encoded("\n")[-1]

    def prompt(self, messages: list[Message]) -> list[int]:
        """The messages, and the start of the assistant's turn."""
        contents = "".join(each["content"] for each in messages)
        if not self._marker.search(contents):
            return self._encoded(self._rendered(messages))
        # Markers in the contents are broken up by a character that no text here holds.
        wedge = next(chr(code) for code in count(0xF0000) if chr(code) not in contents)
        start_of_marker = re.compile(f"(?={self._marker.pattern}).", re.DOTALL)
        wedged = [
            message(each["role"], start_of_marker.sub(rf"\g<0>{wedge}", each["content"]))
            for each in messages
        ]
        ids: list[int] = []
        for place, piece in enumerate(self._marker.split(self._rendered(wedged))):
            ids += [self._markers[piece]] if place % 2 else self._as_text(piece.replace(wedge, ""))
        return ids

    def answer(self, text: str) -> list[int]:
        """What follows any prompt, with the end of the turn. It is spelled after the prompt's last
        characters, as many tokenizers put a space before a text that stands alone."""
        spell = self._as_text if self._marker.search(text) else self._encoded
        before, whole = spell(self._before_answer), spell(self._before_answer + self._gap + text)
        own = whole[len(before) :] if whole[: len(before)] == before else spell(text)
        return [*(own if text else ()), self.end]

    def _rendered(self, messages: list[Message], is_open: bool = True) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=self.template,
                add_generation_prompt=is_open,
                tokenize=False,
                strftime_now=TODAY.strftime,
            )
        except TemplateError as error:
            raise UserError(
                f"`prompt`: the chat template of {self._name} refuses it: {error}"
            ) from None

    def _encoded(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids

    def _as_text(self, text: str) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._blind_to_markers(text, **options).input_ids

    @cached_property
    def _blind_to_markers(self) -> Any:
        tokenizer = deepcopy(self.tokenizer)
        tokenizer.add_special_tokens({"extra_special_tokens": list(self._markers)})
        return spelling_out_special_tokens(tokenizer)
