"""A `Backend` with the habits of a real chat server. What each refuses, and in which words, is from its source.

Where the source is closed, as LM Studio's and the hosted services' is, its habits are from bug reports that quote it. A
word counts as a token.
"""

import json

from tests.support.servers.backend import DONE, Plain, calls, delta, failure, says

IMAGE_TOKENS = 500


def images_in(body):
    parts = (part for each in body["messages"] if isinstance(each["content"], list) for part in each["content"])
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def prompt_tokens(body):
    words = sum(len(str(message["content"]).split()) + 1 for message in body["messages"])
    return words + IMAGE_TOKENS * len(images_in(body))


def template_complaint(messages):
    """Why the strictest templates would refuse these messages: those of Gemma 3, Mistral and Qwen 3.5 together."""
    roles = [message["role"] for message in messages]
    if "system" in roles[1:]:
        return "System message must be at the beginning."
    unanswered, last = [], "assistant"
    for message in messages[roles[:1] == ["system"] :]:
        role = message["role"]
        if role == "tool" and message["tool_call_id"] in unanswered:
            unanswered.remove(message["tool_call_id"])
        elif role == "tool" or unanswered:
            return "Not the same number of function calls and responses"
        elif (last, role) == ("tool", "user"):
            return "Unexpected role 'user' after role 'tool'"
        elif role == last:
            return "Conversation roles must alternate user/assistant/user/assistant/..."
        unanswered += [call["id"] for call in message.get("tool_calls", ())]
        last = role
    if "user" not in roles:
        return "No user query found in messages."
    return "Expected last role User or Tool" if unanswered or last == "assistant" else None


class ChatServer:
    """Its model says `words`, and calls a tool only if the server makes it."""

    context = 2048
    words = ("Hello", " there.")
    # How the model's template ends the prompt.
    opening = "<|im_start|>assistant\n"
    # Whether its model has thoughts before its words, unless it is asked not to in a way that the server heeds.
    can_think = False
    # How many images its model takes in one prompt.
    max_images = 100

    def __init__(self, backend):
        backend.model, backend.default = {"id": "model", **self.listing()}, self.answer
        self.backend = backend

    def answer(self, body):
        messages = body["messages"][: -1 if body.get("continue_final_message") else None]
        if refusal := self.too_many_images(body) or self.refusal(body):
            return refusal
        if complaint := template_complaint(messages):
            return self.template_error(complaint)
        if self.must_call(body):
            choice = body["tool_choice"]
            return calls(**{(choice if isinstance(choice, dict) else body["tools"][0])["function"]["name"]: {}})
        if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
            (name,) = schema.get("anyOf", [schema])[0]["properties"]["name"]["enum"]
            return says(json.dumps({"name": name, "arguments": {}}))
        limit = self.limit(body) or len(self.words)
        thoughts = [delta(reasoning="Hmm.")] if self.can_think and self.thinks(body) else []
        return thoughts + says(*self.words[:limit], finish_reason="length" if limit < len(self.words) else "stop")

    def too_many_images(self, body):
        return self.image_error() if len(images_in(body)) > self.max_images else None

    def image_error(self):
        return self.template_error("content must be a string")

    def thinks(self, body):
        return body.get("chat_template_kwargs", {}).get("enable_thinking", True)

    def listing(self):
        return {"owned_by": "organization_owner"}

    def refusal(self, body):
        return None

    def template_error(self, complaint):
        return failure(400, complaint, "BadRequestError")

    def must_call(self, body):
        return body.get("tool_choice") == "required"

    def limit(self, body):
        return body.get("max_tokens")


class Vllm(ChatServer):
    def __init__(self, backend):
        super().__init__(backend)
        pieces = lambda: ["Hi", self.opening.replace("\n", "Ċ")]  # noqa: E731
        counted = lambda body: {"count": prompt_tokens(body), "token_strs": pieces()}  # noqa: E731
        backend.beside = {"/tokenize": lambda body: self.too_many_images(body) or counted(body)}

    def image_error(self):
        if not self.max_images:
            return self.template_error("model is not a multimodal model")
        return self.template_error(f"At most {self.max_images} image(s) may be provided in one prompt.")

    def listing(self):
        return {"owned_by": "vllm", "max_model_len": self.context}

    def refusal(self, body):
        read, limit = prompt_tokens(body), body.get("max_tokens", 0)
        if not body["messages"]:
            return self.template_error("Cannot apply chat template to an empty conversation.")
        if limit > self.context:
            return self.template_error(f"max_tokens={limit} cannot be greater than max_model_len={self.context}.")
        if read + max(limit, 1) > self.context:
            counted = min(read, self.context - limit + 1)
            asked = f"you requested {limit} output tokens and your prompt contains at least {counted} input tokens."
            return self.template_error(
                f"This model's maximum context length is {self.context} tokens. However, {asked}"
            )
        return None

    def must_call(self, body):
        return body.get("tool_choice") not in (None, "auto", "none")


class LlamaCpp(ChatServer):
    def __init__(self, backend):
        super().__init__(backend)
        backend.beside = {
            "/apply-template": lambda body: {"prompt": "word " * (prompt_tokens(body) - 1) + self.opening},
            "/tokenize": lambda body: {"tokens": [1] * len(body["content"].split())},
            "/props": lambda _: {"modalities": {"vision": self.max_images > 0, "audio": False}},
        }

    def image_error(self):
        hint = "hint: if this is unexpected, you may need to provide the mmproj"
        return failure(500, f"image input is not supported - {hint}", "server_error")

    def listing(self):
        return {"owned_by": "llamacpp", "meta": {"n_ctx": self.context}}

    def refusal(self, body):
        if (read := prompt_tokens(body)) >= self.context:
            message = f"request ({read} tokens) exceeds the available context size ({self.context} tokens)"
            return failure(400, message, "exceed_context_size_error")
        return None

    def template_error(self, complaint):
        return failure(500, f"Error: Jinja Exception: {complaint}", "server_error")


class Ollama(ChatServer):
    """Its requests have no `tool_choice`."""

    def __init__(self, backend):
        super().__init__(backend)
        backend.beside = {"/api/show": lambda _: {"capabilities": ["completion", *["vision"][: self.max_images]]}}

    def image_error(self):
        if self.max_images:
            return failure(500, "vision model only supports a single image per message")
        return failure(500, "failed to process inputs: this model is missing data required for image input")

    def listing(self):
        return {"id": "model:latest", "owned_by": "library"}

    def refusal(self, body):
        if (effort := body.get("reasoning_effort", "none")) not in ("high", "medium", "low", "none"):
            return failure(400, f"""invalid reasoning value: '{effort}' (must be "high", "medium", "low", or "none")""")
        return failure(400, '"model" does not support thinking') if effort != "none" and not self.can_think else None

    def thinks(self, body):
        return body.get("reasoning_effort") != "none"

    def must_call(self, body):
        return False


class LmStudio(ChatServer):
    def image_error(self):
        return Plain(400, {"error": "Model does not support images. Please use a model that does."})

    def refusal(self, body):
        if isinstance(body.get("tool_choice"), dict):
            return Plain(400, {"error": "Invalid tool_choice type: 'object'. Supported string values: none, auto"})
        if (read := prompt_tokens(body)) >= self.context:
            loaded = f"the model is loaded with context length of only {self.context} tokens"
            return Plain(400, {"error": f"Trying to keep the first {read} tokens, but {loaded}."})
        return None

    def must_call(self, body):
        return False


class OpenAi(ChatServer):
    """As for its reasoning models."""

    def image_error(self):
        message = "Invalid content type. image_url is only supported by certain models."
        return failure(400, message, "invalid_request_error")

    def refusal(self, body):
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return failure(400, message, "invalid_request_error")
        if complaint := self.complaint(body):
            return failure(400, complaint, "invalid_request_error")
        if (read := prompt_tokens(body)) + (self.limit(body) or 0) > self.context:
            message = f"This model's maximum context length is {self.context} tokens. You sent {read} tokens."
            return failure(400, message, "invalid_request_error")
        return None

    def limit(self, body):
        return body.get("max_completion_tokens")

    efforts = ("none", "low", "medium", "high", "xhigh")

    def complaint(self, body):
        """As for gpt-5.6."""
        effort = body.get("reasoning_effort")
        if unknown := body.keys() & {"chat_template_kwargs", *(() if self.efforts else ["reasoning_effort"])}:
            return f"Unrecognized request argument supplied: {min(unknown)}"
        if effort not in (None, *self.efforts):
            values = f"Supported values are: {', '.join(map(repr, self.efforts))}."
            return f"Unsupported value: 'reasoning_effort' does not support '{effort}' with this model. {values}"
        if "tools" in body and "none" in self.efforts and effort != "none":
            advice = "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            return f"Function tools with reasoning_effort are not supported in /v1/chat/completions. {advice}"
        return None


class Gpt5(OpenAi):
    efforts = ("minimal", "low", "medium", "high")


class Gpt4(OpenAi):
    efforts = ()


class Groq(ChatServer):
    """As for gpt-oss."""

    def refusal(self, body):
        if "chat_template_kwargs" in body:
            return failure(400, "property 'chat_template_kwargs' is unsupported")
        if any("extra_content" in call for call in tool_calls_in(body)):
            return failure(400, "'messages.1.tool_calls.0' : property 'extra_content' is unsupported")
        if body.get("reasoning_effort", "low") not in ("low", "medium", "high"):
            return failure(400, "`reasoning_effort` must be one of `low`, `medium`, or `high`")
        return None


def tool_calls_in(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


class Gemini(ChatServer):
    """As for a Pro model, which has to think. Offered a tool, it calls that with `arguments`, unless it just has."""

    signature, arguments = "Q2lRQjgvU2ln", "{}"

    def answer(self, body):
        if "tools" in body and body["messages"][-1]["role"] == "user" and not self.refusal(body):
            function = {"name": body["tools"][0]["function"]["name"], "arguments": self.arguments}
            return [self.signed({"id": "theirs", "type": "function", "function": function}), delta("stop"), DONE]
        return super().answer(body)

    def signed(self, call):
        return delta(tool_calls=[call | {"extra_content": {"google": {"thought_signature": self.signature}}}])

    def signature_in(self, message):
        return message["tool_calls"][0].get("extra_content", {}).get("google", {}).get("thought_signature")

    def refusal(self, body):
        if "seed" in body:
            return self.template_error('Invalid JSON payload received. Unknown name "seed": Cannot find field.')
        if complaint := self.efforts_refused.get(body.get("reasoning_effort")):
            return self.template_error(complaint)
        for signature in (self.signature_in(message) for message in body["messages"] if "tool_calls" in message):
            if signature is None:
                return self.template_error("Function call is missing a thought_signature in functionCall parts.")
            if signature not in (self.signature, "skip_thought_signature_validator"):
                return self.template_error("Corrupted thought signature.")
        return None

    @property
    def efforts_refused(self):
        return {
            "none": "Budget 0 is invalid. This model only works in thinking mode.",
            "minimal": "Thinking level MINIMAL is not supported for this model.",
        }

    def template_error(self, complaint):
        errors = [{"error": {"code": 400, "message": complaint, "status": "INVALID_ARGUMENT"}}]
        return Plain(400, json.dumps(errors).encode(), {"content-type": "application/json"})


class OpenRouter(Gemini):
    """With Gemini behind it."""

    def image_error(self):
        return Plain(404, {"error": {"message": "No endpoints found that support image input", "code": 404}})

    def signed(self, call):
        detail = {"type": "reasoning.encrypted", "data": self.signature, "format": "google-gemini-v1", "id": call["id"]}
        return delta(tool_calls=[call], reasoning_details=[detail])

    def signature_in(self, message):
        details = {each["id"]: each["data"] for each in message.get("reasoning_details", ())}
        return details.get(message["tool_calls"][0]["id"]) or super().signature_in(message)

    @property
    def efforts_refused(self):
        return {"none": "Reasoning is mandatory for this endpoint and cannot be disabled."}

    def template_error(self, complaint):
        return Plain(
            400, {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": complaint}}}
        )


EVERY_KIND = [Vllm, LlamaCpp, Ollama, LmStudio, OpenAi]


def in_fragments(*fragments):
    return [*(delta(tool_calls=[fragment]) for fragment in fragments), delta("tool_calls"), DONE]
