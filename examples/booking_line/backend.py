"""A restaurant's booking line. A page or a phone only speaks and listens: this backend owns the agent and books.

See README.md beside it for how to run it.
"""

import asyncio
import contextlib
import json
import os
import secrets
import sqlite3
from pathlib import Path

import httpx2
import openai
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse

from stayline.client import Call, connect

URL = os.environ.get("STAYLINE_URL", "http://127.0.0.1:8000")
KEY = os.environ["STAYLINE_API_KEY"]
WEBHOOK_SECRET = os.environ["STAYLINE_WEBHOOK_SECRET"]
DATABASE = os.environ.get("BOOKINGS", "bookings.db")

AGENT = {
    "instructions": "You take bookings for tonight at the Blue Door restaurant. Keep each reply to one short sentence.",
    "holding_phrase": "One moment, please.",
    "tools": [
        {
            "type": "function",
            "name": "book_table",
            "description": "Book a table, or change the booking that was made in this call.",
            "parameters": {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "description": "The caller's name"},
                    "people": {"type": "integer", "description": "How many people"},
                },
                "required": ["name", "people"],
            },
        }
    ],
}

app = FastAPI()
stayline = httpx2.AsyncClient(base_url=f"{URL}/v1/realtime", headers={"Authorization": f"Bearer {KEY}"}, timeout=30)
# The task that attends each live call.
attending: dict[str, asyncio.Task[None]] = {}


def store(statement: str, *values: object) -> None:
    with contextlib.closing(sqlite3.connect(DATABASE, timeout=120)) as database, database:
        database.execute(statement, values)


store("CREATE TABLE IF NOT EXISTS bookings (call_id PRIMARY KEY, name, people)")
store("CREATE TABLE IF NOT EXISTS calls (id PRIMARY KEY, record)")


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/visits")
async def begin_visit() -> dict[str, str]:
    """Your own login belongs here. The secret opens one call, whose agent the page can neither see nor change."""
    visit = secrets.token_urlsafe()
    rules = {"locked": True, "max_uses": 1, "metadata": {"visit": visit}}
    answer = await stayline.post("/client_secrets", json={"session": AGENT, **rules})
    return {"visit": visit, "url": URL, "secret": answer.raise_for_status().json()["value"]}


@app.post("/visits/{visit}/calls/{call_id}", status_code=204)
async def join(visit: str, call_id: str) -> None:
    """The page names its call, and the metadata shows whether that is true."""
    answer = await stayline.get(f"/calls/{call_id}")
    if not answer.is_success or answer.json()["metadata"].get("visit") != visit:
        raise HTTPException(404)
    start_attending(call_id)


def start_attending(call_id: str) -> None:
    if call_id not in attending:
        attending[call_id] = asyncio.create_task(attend(call_id))
        attending[call_id].add_done_callback(lambda _: attending.pop(call_id))


async def attend(call_id: str) -> None:
    """This client resumes by itself, and each event that it sends arrives once, whatever is killed meanwhile."""
    async with connect(URL, api_key=KEY, call_id=call_id) as sideband:
        async for event in sideband:
            if event.get("conversation") == []:
                await sideband.send({"type": "response.create", "response": {"say": "Blue Door, how can I help?"}})
            elif "conversation" in event:  # What happened before we joined, or while we were away for too long.
                await answer_tools(sideband, call_id, event["conversation"])
            elif event["type"] == "response.done":
                await answer_tools(sideband, call_id, event["response"]["output"])


async def answer_tools(sideband: Call, call_id: str, items: list[dict]) -> None:
    answered = {item["call_id"] for item in items if item["type"] == "function_call_output"}
    calls = [item for item in items if item["type"] == "function_call" and item["call_id"] not in answered]
    for call in calls:
        tool = TOOLS.get(call["name"])
        result = await tool(call_id, json.loads(call["arguments"])) if tool else {"error": "There is no such tool."}
        output = {"type": "function_call_output", "call_id": call["call_id"], "output": json.dumps(result)}
        await sideband.send({"type": "conversation.item.create", "item": output})
    if calls:
        await sideband.send({"type": "response.create"})


async def book_table(call_id: str, wish: dict) -> dict[str, str]:
    """A call has one booking. A later one corrects it, and a backend that is itself restarted cannot book twice."""
    if not (isinstance(wish.get("name"), str) and wish.get("people") in range(1, 13)):
        return {"status": "refused", "reason": "A booking needs a name, and is for 1 to 12 people."}
    await asyncio.to_thread(
        store, "INSERT OR REPLACE INTO bookings VALUES (?, ?, ?)", call_id, wish["name"], wish["people"]
    )
    return {"status": "booked"}


TOOLS = {"book_table": book_table}


@app.post("/webhook", status_code=204)
async def webhook(request: Request) -> None:
    """It may come more than once. Any failure here has it sent again."""
    try:
        with openai.OpenAI(api_key=KEY) as sdk:
            event = sdk.webhooks.unwrap(await request.body(), request.headers, secret=WEBHOOK_SECRET)
    except ValueError:
        raise HTTPException(400) from None
    if event.type == "realtime.call.incoming":  # The phone rings.
        answer = await stayline.post(f"/calls/{event.data.call_id}/accept", json=AGENT)
        if not answer.is_client_error:  # Or its caller has hung up, or has been told that we are busy.
            answer.raise_for_status()
            start_attending(event.data.call_id)
    elif event.type == "realtime.call.ended":
        record = (await stayline.get(f"/calls/{event.data.call_id}")).raise_for_status().text
        await asyncio.to_thread(store, "INSERT OR REPLACE INTO calls VALUES (?, ?)", event.data.call_id, record)
