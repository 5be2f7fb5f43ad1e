"""The OpenAI Agents SDK runs a tool loop over the Responses API."""

import argparse
import asyncio

from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from openai import AsyncOpenAI


@function_tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    print(f"Tool: get_weather({city!r})")
    return "Sunny, 21 degrees."


async def main(url: str, model: str) -> None:
    set_tracing_disabled(True)
    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        set_default_openai_client(client)
        agent = Agent(name="Forecaster", model=model, tools=[get_weather])
        print((await Runner.run(agent, "What is the weather in Paris?")).final_output)

        streamed = Runner.run_streamed(agent, "What is the weather in Rome?")
        async for event in streamed.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                print(event.data.delta, end="", flush=True)
        print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--model", default="cascade")
    asyncio.run(main(**vars(parser.parse_args())))
