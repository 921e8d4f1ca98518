"""What callers send, and what is said when it is wrong."""

import re
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from typing_extensions import TypedDict

from gar._utils import GarError, suggest
from gar.data import Query
from gar.data.queries import MAX_CALLS, MAX_TOKENS, needs_in
from gar.router.run import Reply
from gar.traffic import query_of
from gar.traffic.answers import answer_in, cut_by
from gar.traffic.requests import can_be_judged

MAX_MESSAGES = 10_000
MAX_PARTS = 10_000  # in all the messages together
_NESTING = "content", "text", "output"  # the keys under which a message or a part holds parts
_OF_AN_ANSWER = "response", "text", "confidence", "cut", "finish_reason", "failed"
_OF_A_QUERY = vars(Query()).keys()
_NOT_OF_A_QUERY = {"cascade", "stream", "team", "model", "region", "previous_response_id"}
_KEY = re.compile(r"[\w.-]{1,64}")  # Any other key may be a prompt that has lost its own.
_TYPES = (
    "str",
    "constrained-str",
    "int",
    "float",
)  # what pydantic puts in the path of a value of several types

Name = Annotated[str, Field(max_length=200)]
Id = Annotated[str, Field(max_length=2000)]
Count = Annotated[float, Field(ge=0, le=1e8, strict=True)]
Flag = Annotated[bool, Field(strict=True)]
Names = Annotated[list[Name], Field(max_length=100, fail_fast=True)]


class Body(BaseModel):
    # An unknown key is refused, since a misspelt allowed_regions would send a request anywhere.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


# Their other keys are kept, since each API has its own for images and for calls to tools.
class Part(TypedDict, total=False):
    __pydantic_config__ = ConfigDict(extra="allow")  # type: ignore[misc]
    text: str


Content = str | Annotated[list[Part], Field(max_length=MAX_PARTS, fail_fast=True)]


class Message(TypedDict, total=False):
    __pydantic_config__ = ConfigDict(extra="allow")  # type: ignore[misc]
    role: str
    content: Content | None


Chat = Annotated[list[Message], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
Tools = Annotated[list[dict[str, Any]], Field(max_length=MAX_PARTS, fail_fast=True)]
Text = Annotated[str, Field(min_length=1)]


class RouteBody(Body):
    prompt: Text | None = None
    dataset: Name | None = None
    allowed_regions: Names | None = None
    allowed_models: Names | None = None
    needs: Names | None = None
    input_tokens: Count | None = None
    estimated_tokens: Count | None = None
    max_tokens: Count | None = None
    deadline: Annotated[str, Field(max_length=100)] | Annotated[float, Field(strict=True)] | None = None
    cascade: Flag | None = None
    session_id: Id | Annotated[int, Field(strict=True)] | None = None
    team: Name | None = None
    region: Name | None = None  # with `model`: where the request would go without GAR
    # The rest are as in a request to OpenAI or Anthropic.
    model: Name | None = None
    previous_response_id: Id | None = None
    stream: Flag | None = None
    messages: Chat | None = None
    input: Text | Chat | None = None
    system: Content | None = None
    instructions: str | None = None
    tools: Tools | None = None
    functions: Tools | None = None
    max_completion_tokens: Count | None = None
    max_output_tokens: Count | None = None

    @field_validator("needs")
    @classmethod
    def _known_needs(cls, needs: list[str] | None) -> list[str] | None:
        needs_in(needs or ())
        return needs

    @model_validator(mode="after")
    def _one_text(self) -> Self:
        if (self.prompt, self.messages, self.input).count(None) != 2:
            raise ValueError("Give either prompt or messages, or else the Responses API's input.")
        if self.messages and not any("content" in message for message in self.messages):
            raise ValueError('No message has content. Write each as {"role": "user", "content": "..."}.')
        if self.messages and self.instructions:
            raise ValueError("instructions goes with input. With messages, give system or a system turn.")
        chat = self.messages or (self.input if isinstance(self.input, list) else None)
        if (chat or self.system) and _too_many_parts([*(chat or ()), {"content": self.system}]):
            raise ValueError(f"The messages have more than {MAX_PARTS:,} parts in all. Join their text.")
        return self

    @property
    def cascades(self) -> bool:
        """Whether more calls may follow the first."""
        return self.cascade is not False and can_be_judged(vars(self))

    @property
    def cap_name(self) -> str | None:
        """What the caller's API calls a limit on the answer, if the request shows that."""
        own = [name for name in MAX_TOKENS if getattr(self, name)]
        return own[-1] if own else None if self.input is None else "max_output_tokens"

    def query(self) -> Query:
        given = {key: getattr(self, key) for key in self.model_fields_set - _NOT_OF_A_QUERY}
        if self.session_id is not None:
            given["session_id"] = str(self.session_id)
        request = {key: given.pop(key) for key in given.keys() - _OF_A_QUERY}
        if self.prompt is None or request:
            return query_of(
                self.messages, request | {"input": given.pop("prompt", None) or self.input}, **given
            )
        return Query(**given)


def _too_many_parts(items: list[Any]) -> bool:
    """Parts within parts, such as a tool's results, count too."""
    count = 0
    while items:
        inner = (map(item.get, _NESTING) if isinstance(item, dict) else [item] for item in items)
        bodies = [body for some in inner for body in some if isinstance(body, list | dict)]
        lists = [body if isinstance(body, list) else [body] for body in bodies]
        if (count := count + sum(map(len, lists))) > MAX_PARTS:
            return True
        items = [part for parts in lists for part in parts]
    return False


class CallBody(Body):
    id: Name
    output_tokens: Count | None = None
    input_tokens: Count | None = None
    latency_ms: Count | None = None
    cost_usd: Count | None = None
    response_id: Id | None = None
    # The answer, for a cascade to judge.
    response: str | dict[str, Any] | None = None
    text: str | None = None
    confidence: Annotated[float, Field(strict=True)] | None = None
    cut: Flag | None = None
    finish_reason: Name | None = None
    failed: Flag = False

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.output_tokens is None and not self.failed:
            raise ValueError(
                'output_tokens: Field required. For a call that gave no answer, send "failed": true.'
            )
        if self.response is not None and self.text is not None:
            raise ValueError("text is another name for response. Give one of them.")
        return self

    @property
    def tells_of_the_answer(self) -> bool:
        return not self.model_fields_set.isdisjoint(_OF_AN_ANSWER)

    def reply(self) -> Reply | None:
        """None if the call failed. What the body states wins over what an API's whole reply shows."""
        if self.failed:
            return None
        given = self.text if self.response is None else self.response
        answer = answer_in(given) if isinstance(given, dict) else {"text": given}
        stated = {
            "confidence": self.confidence,
            "cut": cut_by(self.finish_reason) if self.cut is None else self.cut,
        }
        answer |= {name: value for name, value in stated.items() if value is not None}
        return Reply(
            **answer,
            output_tokens=self.output_tokens,
            input_tokens=self.input_tokens,
            latency_ms=self.latency_ms,
        )


class FeedbackBody(CallBody):
    # What another replica needs to go on with a cascade: the body that /route had, and the feedback so far.
    request: RouteBody | None = None
    earlier: Annotated[list[CallBody], Field(max_length=MAX_CALLS)] = []

    @property
    def stored_as(self) -> str | None:
        """The id that a later request may give as its previous_response_id."""
        whole = self.response if isinstance(self.response, dict) else {}
        own = whole.get("id") if whole.get("object") == "response" else None
        return self.response_id or (own if isinstance(own, str) else None)


class ReportOptions(Body):
    extractor: Name | None = None
    year: int | None = None
    baseline_kg: float | None = None
    period: Name | None = None
    baseline_g: float | None = None
    growth: float = 1.0
    baseline_pue: float | None = None
    confirm: list[Name] = []
    reject: list[Name] = []


B = TypeVar("B", bound=Body)


def parse(kind: type[B], content: bytes | dict[str, Any]) -> B:
    """A checked body. Unlike `errors.describe`, the message repeats nothing sent, which may be a prompt."""
    try:
        return (
            kind.model_validate_json(content) if isinstance(content, bytes) else kind.model_validate(content)
        )
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)
    worst = {}  # for each key: a value that fits none of its types has a problem for each of them
    for problem in sorted(problems[:100], key=lambda one: len(one["loc"])):
        worst[problem["loc"][:1]] = problem
    raise GarError(" ".join(_sentence(kind, problem) for problem in list(worst.values())[:3]))


def _sentence(kind: type[Body], problem: Any) -> str:
    *path, key = [str(part) for part in problem["loc"]] or [""]
    if problem["type"] == "extra_forbidden":
        known = RouteBody.model_fields if path[:1] == ["request"] else kind.model_fields
        named = f"The key {'.'.join([*path, key])!r}" if _KEY.fullmatch(key) else "A key that reads like text"
        return f"{named} is not known. {suggest(key[:100], known)}"
    place = ".".join(part for part in (*path, key) if _KEY.fullmatch(part) and part not in _TYPES)
    if problem["type"] == "value_error":
        return f"{place}: " * bool(place) + str(problem["ctx"]["error"])
    return f"{place or 'The body'}: {problem['msg']}."


def documented(kind: type[Body]) -> dict[str, Any]:
    """The OpenAPI entry for a body that the handler parses itself, with its definitions written in place."""
    schema = kind.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, dict) and "$ref" in node:
            return inline(definitions[node["$ref"].rpartition("/")[2]])
        if isinstance(node, dict):
            return {key: inline(value) for key, value in node.items()}
        return list(map(inline, node)) if isinstance(node, list) else node

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inline(schema)}}}}
