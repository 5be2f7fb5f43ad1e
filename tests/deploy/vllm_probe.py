"""Run by a Python that has vLLM: reads a command line or a request as vLLM does, for each line of JSON on stdin.

It answers each with a line that has the `result`, or the `error`. No GPU is needed, since no engine is started.
"""

import json
import os
import sys

answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # vLLM logs to stdout.

import vllm.platforms  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402

vllm.platforms.current_platform = CpuPlatform()  # Its flags' defaults need a platform.

from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args  # noqa: E402
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest  # noqa: E402
from vllm.entrypoints.serve.tokenize.protocol import TokenizeChatRequest  # noqa: E402
from vllm.reasoning import ReasoningParserManager  # noqa: E402
from vllm.tool_parsers import ToolParserManager  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402

REQUESTS = {"chat": ChatCompletionRequest, "tokenize": TokenizeChatRequest}


def serve(words):
    parser = make_arg_parser(FlexibleArgumentParser(allow_abbrev=False))
    validate_parsed_serve_args(arguments := parser.parse_args(words))
    ToolParserManager.get_tool_parser(arguments.tool_call_parser)
    if arguments.reasoning_parser:
        ReasoningParserManager.get_reasoning_parser(arguments.reasoning_parser)
    return vars(arguments)


def ignored_fields(kind, body):
    request = REQUESTS[kind].model_validate(body)
    options = getattr(request, "stream_options", None)
    return sorted([*request.model_extra, *(options.model_extra if hasattr(options, "model_extra") else ())])


for line in sys.stdin:
    kind, given = json.loads(line)
    try:
        if kind == "version":
            answer = {"result": vllm.__version__}
        else:
            answer = {"result": serve(given) if kind == "serve" else ignored_fields(kind, given)}
    except (Exception, SystemExit) as error:
        answer = {"error": repr(error)}
    print(json.dumps(answer, default=str), file=answers, flush=True)
