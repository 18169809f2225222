"""The prompt and response of one sample, read from the log that a run was imported from. None of it is stored."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from evalledger.errors import InputError
from evalledger.importing.files import WRONG_SHAPE, Archive, read_json, read_json_lines

Document = dict[str, Any]
Passages = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Sample:
    """A sample as its tool names it."""

    id: str
    repeat: int | None = None
    """Its epoch or trial."""
    task: str | None = None


def transcript(form: str, path: Path, sample: Sample) -> list[tuple[str, str]]:
    """The passages of a sample, each under its heading. There are none if this file does not hold it."""
    try:
        texts = [(heading, _text(content)) for heading, content in READERS[form](path, sample)]
    except WRONG_SHAPE:
        raise InputError(f"{path.name} holds this sample in a form that is not read here.") from None
    # Many scorers explain a score by repeating the response.
    responses = {text for heading, text in texts if heading == "Response"}
    return [
        (heading, text)
        for heading, text in texts
        if text.strip() and not (heading.startswith("Explanation") and text in responses)
    ]


def _text(content: Any) -> str:
    """Content as text. Parts that are not text, such as images, are only named."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict) and "type" in content:
        return _text(content.get("text") or content.get("reasoning") or f"[{content['type']}]")
    return json.dumps(content, ensure_ascii=False)


def _turns(messages: Iterable[Document]) -> Passages:
    for message in messages:
        role = str(message["role"])
        yield {"user": "Prompt", "assistant": "Response"}.get(role, role.capitalize()), message.get("content")
        for call in message.get("tool_calls") or ():
            yield f"Call to {call.get('function') or call.get('name')}", json.dumps(call.get("arguments"))


def _inspect_sample(path: Path, sample: Sample) -> Document | None:
    epoch = sample.repeat or 1
    if path.suffix.lower() != ".eval":
        logged = read_json(path).get("samples") or ()
        found = [one for one in logged if (str(one["id"]), one.get("epoch", 1)) == (sample.id, epoch)]
        return found[-1] if found else None
    with closing(Archive(path)) as archive:
        stem = f"samples/{sample.id}_epoch_{epoch}"
        name = next(
            (name for name in (f"{stem}.json", f"{stem}/sample.json") if name in archive.members), None
        )
        return dict(archive.json(name)) if name else None


def _inspect(path: Path, sample: Sample) -> Passages:
    if not (found := _inspect_sample(path, sample)):
        return
    attachments = {f"attachment://{key}": text for key, text in (found.get("attachments") or {}).items()}

    def attached(content: Any) -> Any:
        """Long texts are kept once, and cited by a hash."""
        if isinstance(content, list):
            return [attached(_text(part)) for part in content]
        return attachments.get(content, content) if isinstance(content, str) else content

    given = found.get("input")
    messages = found.get("messages") or (
        given if isinstance(given, list) else [{"role": "user", "content": given}]
    )
    choices = (found.get("output") or {}).get("choices") or ()
    if not any(message["role"] == "assistant" for message in messages):
        messages = [*messages, *({"role": "assistant", **choice["message"]} for choice in choices)]
    yield from ((heading, attached(content)) for heading, content in _turns(messages))
    yield "Target", found.get("target")
    error = found.get("error")
    yield "Error", error.get("message") if isinstance(error, dict) else error
    for scorer, score in (found.get("scores") or {}).items():
        yield f"Explanation by {scorer}", attached(score.get("explanation"))


def _lm_eval(path: Path, sample: Sample) -> Passages:
    lines = read_json_lines(path) if path.name.startswith("samples_") else ()
    if not (found := next((line for line in lines if str(line["doc_id"]) == sample.id), None)):
        return
    arguments = found.get("arguments") or ()
    requests = [[*one.values()] for one in arguments.values()] if isinstance(arguments, dict) else arguments
    for prompt in dict.fromkeys(_text(request[0]) for request in requests):
        yield "Prompt", prompt
    responses = found.get("resps") or ()
    if requests and all(len(request) > 1 and isinstance(request[1], str) for request in requests):
        scored = zip(requests, responses, strict=False)
        yield (
            "Log-likelihood of each choice",
            [f"{answers[0][0]}  {request[1]}" for request, answers in scored],
        )
    else:
        yield from (("Response", response) for answers in responses for response in answers)
        yield f"After the filter {found.get('filter', '')}".strip(), found.get("filtered_resps")
    yield "Target", found.get("target")


def _eee(path: Path, sample: Sample) -> Passages:
    def epoch_of(line: Document) -> str:
        return str((line.get("metadata") or {}).get("epoch"))

    lines = [
        line
        for line in read_json_lines(path)
        if str(line["sample_id"]) == sample.id and sample.task in (None, line["evaluation_name"])
    ]
    numbered = [line for line in lines if epoch_of(line) == str(sample.repeat)]
    # Without epochs, the lines of one result are in the order of their repeats.
    result = lines[0].get("evaluation_result_id") if lines else None
    of_one_result = (line for line in lines if line.get("evaluation_result_id") == result)
    for found in numbered[:1] or islice(of_one_result, (sample.repeat or 1) - 1, sample.repeat or 1):
        given, output = found.get("input") or {}, found.get("output") or {}
        if found.get("messages"):
            yield from _turns(found["messages"])
        else:
            yield "Prompt", given.get("formatted") or given.get("raw")
            yield "Reasoning", output.get("reasoning_trace")
            yield "Response", output.get("raw")
        yield "Target", given.get("reference")
        yield "Error", found.get("error")


def _helm(path: Path, sample: Sample) -> Passages:
    if path.name not in ("instances.json", "scenario_state.json"):
        return
    document = read_json(path)
    states = (
        document["request_states"] if isinstance(document, dict) else [{"instance": one} for one in document]
    )
    for state in states:
        instance, trial = state["instance"], state.get("train_trial_index", sample.repeat)
        if (instance["id"], trial) == (sample.id, sample.repeat) and not instance.get("perturbation"):
            yield "Prompt", (state.get("request") or {}).get("prompt") or instance["input"]["text"]
            yield from (
                ("Response", one["text"]) for one in (state.get("result") or {}).get("completions", ())
            )
            correct = [
                one["output"]["text"] for one in instance.get("references", ()) if "correct" in one["tags"]
            ]
            yield "Target", correct
            return


READERS: dict[str, Callable[[Path, Sample], Passages]] = {
    "inspect": _inspect,
    "lm-eval": _lm_eval,
    "every-eval-ever": _eee,
    "helm": _helm,
}
"""By the name of the format."""
