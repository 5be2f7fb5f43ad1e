"""examples/booking_line and its guide, and examples/refill_line, with the real models."""

import asyncio
import contextlib
import os
import re
import shlex
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import psutil
import pytest
from playwright.async_api import expect

from stayline import audio
from stayline.client import connect
from stayline_cli.caller.sound_files import trimmed
from tests.support.calls import KEY, KEY_FLAGS, WEBHOOK_SECRET, Api, receiver, words_of
from tests.support.clients.browser import DEVICES, chromium, played, speak, until_silence
from tests.support.clients.phones import PHONE_FLAGS
from tests.support.clients.sip import Asterisk, Softphone
from tests.support.clients.wire import user_text
from tests.support.processes import ROOT, WEBRTC, Process, environment, free_port, http
from tests.support.recordings import word_error
from tests.support.servers.balancer import balanced
from tests.support.sounds import silence
from tests.support.waiting import eventually

pytestmark = pytest.mark.models

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
BOOKING, REFILL = ROOT / "examples/booking_line", ROOT / "examples/refill_line"
(WISH,) = re.findall(r'and say "(.*?)"', (BOOKING / "README.md").read_text())
GUIDE = (ROOT / "docs/booking-line.md").read_text()
GUIDES_FILES = dict(re.findall(r"(?s)`(\S+)`:\n\n```\w+\n(.*?)```", GUIDE))


class Ports:
    """Free ports, in place of those that the examples name."""

    def __init__(self):
        self.gateway, self.tools, self.site = free_port(), free_port(), free_port()

    def put_into(self, text):
        ours = {"8000": self.gateway, "3000": self.tools, "8080": self.site}
        text = text.replace("https://voice.example.com", "http://127.0.0.1:8000")
        return re.sub(rf"\b(?:{'|'.join(ours)})\b", lambda port: str(ours[port[0]]), text)

    def copy(self, example, folder):
        for file in (file for file in example.rglob("*") if file.suffix in (".yaml", ".md", ".py", ".html")):
            (copy := folder / file.relative_to(example)).parent.mkdir(exist_ok=True)
            copy.write_text(self.put_into(file.read_text()))


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start(deployment, folder, command, port, **variables):
    """Run a shell command that serves on a port, with our own programs on its path."""
    whole = ["bash", "-c", f"cd {shlex.quote(str(folder))} && exec {command}"]
    process = deployment.add(Process(whole, folder / f"{port}.log", **variables, PATH=PATH))
    return process.wait_until(lambda: listens(port), command)


def start_backend(deployment, folder, port):
    return start(deployment, folder, f"uvicorn backend:app --port {port}", port, STAYLINE_WEBHOOK_SECRET=WEBHOOK_SECRET)


def run(command, folder, **variables):
    env = environment(**variables, PATH=PATH)
    done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def bookings_in(folder):
    with contextlib.closing(sqlite3.connect(folder / "bookings.db")) as database:
        rows = database.execute("SELECT name, date, time, people FROM bookings").fetchall()
    return [(name, date[len("YYYY-") :], time, people) for name, date, time, people in rows]


def test_the_guide_has_the_examples_files():
    assert {name: (BOOKING / name).read_text() for name in GUIDES_FILES} == GUIDES_FILES
    assert len(GUIDES_FILES) == 6


def test_the_guide_works_word_for_word(stack, deployment, tmp_path):
    """But for the ports, and for `stayline up`, whose gateway joins the models that are already loaded."""
    ports, gateway = Ports(), None
    for name, text in GUIDES_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(ports.put_into(text))
    variables = {"STAYLINE_PORT": str(ports.gateway), "STAYLINE_URL": f"ws://127.0.0.1:{ports.gateway}"}
    variables["STAYLINE_ENV_FILE"] = str(tmp_path / ".env")
    passed = []
    for command in re.findall(r"(?m)^\$ (.*)", ports.put_into(GUIDE)):
        if command.startswith("stayline up "):
            if gateway:
                gateway.kill()
            own = command.removesuffix("&").replace(" up ", f" gateway --redis-url {stack.redis_url} ")
            gateway = start(deployment, tmp_path, own, ports.gateway, **variables)
            gateway.wait_until(lambda: http(f"http://127.0.0.1:{ports.gateway}/readyz")[0] == 200, "the gateway")
        elif command.endswith("&"):
            start(deployment, tmp_path, command.removesuffix("&"), int(re.search(r"\d{5}", command)[0]))
        else:
            passed += re.findall(r"\] pass +(.*)", run(command, tmp_path, **variables))
    assert passed == ["asks (typed)", "books (typed)", "books (typed)", "asks (phone)"]
    assert (tmp_path / f"{ports.tools}.log").read_text().count('"POST /book_table HTTP/1.1" 200') == 1
    assert not (tmp_path / "bookings.db").exists()


def test_the_refill_lines_scenarios_pass_with_canned_tools_and_through_its_backend(stack, deployment, tmp_path):
    (ports := Ports()).copy(REFILL, tmp_path)
    agents = ("--agent", tmp_path / "refills.yaml", "--agent", tmp_path / "billing.yaml")
    deployment.redis_url = stack.redis_url
    gateway = deployment.gateway(*agents, "--webhook-secret", WEBHOOK_SECRET).ready()
    start_backend(deployment, tmp_path, ports.tools)
    canned, real = re.findall(r"(?m)^stayline test .*", (REFILL / "README.md").read_text())
    shown = run(canned, tmp_path, STAYLINE_URL=gateway.url)
    assert shown.count("] pass") == len(list((REFILL / "scenarios").iterdir()))
    assert "(keys in the PIN)" in shown
    assert "POST" not in (tmp_path / f"{ports.tools}.log").read_text()
    run(real, tmp_path, STAYLINE_URL=gateway.url)
    posts = re.findall(r"POST /(\w+) HTTP/1.1. (\d+)", (tmp_path / f"{ports.tools}.log").read_text())
    assert posts == [("verify_patient", "200"), ("order_refill", "200")]


async def until_heard(api, call_id, words):
    """Wait until the caller has been played a reply that has these words."""

    async def is_played():
        record = await api.record(call_id)
        replies = (item for item in record["items"] if item.get("role") == "assistant" and words in words_of(item))
        return any(
            item["status"] == "completed" and item["at_ms"] + item["duration_ms"] < record["duration_ms"]
            for item in replies
        )

    await eventually(is_played, patience_s=90)


async def calls_a_tool(api, call_id):
    return any(item["type"] == "mcp_call" for item in (await api.record(call_id))["items"])


@contextlib.contextmanager
def holding_proxy(backend_port):
    """Passes requests on to the backend, and holds the answers back until its `release` is set."""

    def answer(headers, body):
        try:
            given = httpx2.post(url, content=body, headers=headers, timeout=60, trust_env=False)
        except httpx2.TransportError:
            return 502
        proxy.statuses.append(given.status_code)
        proxy.release.wait()
        return given.status_code, given.content

    url = f"http://127.0.0.1:{backend_port}/book_table"
    with receiver(answer) as proxy:
        proxy.statuses, proxy.release = [], threading.Event()
        try:
            yield proxy
        finally:
            proxy.release.set()


async def test_the_booking_is_made_once_though_the_backend_the_worker_and_the_gateway_are_killed_during_it(
    deployment, voice, cascade, say, tmp_path
):
    """The backend dies before it has booked. The other two die after it has, and before its answer has come."""
    ports = Ports()
    with holding_proxy(backend_port := free_port()) as proxy:
        ports.tools = proxy.server_port
        ports.copy(BOOKING, tmp_path)
        flags = ("--agent", tmp_path / "booking.yaml", "--webhook-secret", WEBHOOK_SECRET, *KEY_FLAGS, *WEBRTC)
        deployment.start(
            gateways=0, workers=2, engine="cascade", worker_flags=("--tts-voice", voice, "--turn-model", "none")
        )
        api = Api(gateway := deployment.gateway(*flags, port=ports.gateway).ready())
        backend = start_backend(deployment, tmp_path, backend_port)
        start(deployment, tmp_path, f"python -m http.server {ports.site} --bind 127.0.0.1 --directory site", ports.site)

        async with chromium() as browser:
            page = await (await browser.new_context(permissions=["microphone"])).new_page()
            await page.add_init_script(DEVICES)
            await page.goto(f"http://127.0.0.1:{ports.site}")
            await page.get_by_role("button", name="Book a table").click()
            await page.get_by_role("button", name="Start call").click()
            lines = page.get_by_role("list", name="Conversation").get_by_role("listitem")
            await expect(lines.first).to_contain_text("how can I help")
            (call_id,) = await api.ids()

            with contextlib.closing(sqlite3.connect(tmp_path / "bookings.db")) as database:
                database.execute("BEGIN EXCLUSIVE")  # The booking has to wait for this.
                for heard, answer in (("how can I help", WISH), ("Is that right?", "Yes, that is right.")):
                    await until_heard(api, call_id, heard)
                    assert proxy.posts == []
                    await speak(page, say(answer))
                files = psutil.Process(backend.popen.pid).open_files
                await eventually(lambda: any(each.path.endswith("bookings.db") for each in files()), patience_s=90)
                backend.kill()
            backend.start()
            await eventually(lambda: proxy.statuses, "the restarted backend's answer")
            assert bookings_in(tmp_path) == [("Helen Carter", "05-08", "19:00", 4)]

            owner = deployment.redis.client.hget(f"sl:{{0}}:{call_id}", "owner").decode()
            next(worker for worker in deployment.workers if worker.id == owner).kill()
            gateway.kill()
            await expect(page.get_by_role("status")).to_contain_text("Resuming")
            await eventually(lambda: len(proxy.statuses) > 1, "the next worker's request")
            gateway.start()
            await expect(page.get_by_role("status")).to_have_text("Connected")
            before = len(await played(page))
            proxy.release.set()
            await until_heard(api, call_id, "book")
            await until_silence(page)
            sound = (await played(page))[before:]
            confirmation = words_of((await api.record(call_id))["items"][-1])
            await expect(lines.last).to_contain_text(confirmation)
            await page.get_by_role("button", name="End call").click()
            record = await api.ended(call_id)

    assert bookings_in(tmp_path) == [("Helen Carter", "05-08", "19:00", 4)]
    assert proxy.statuses == [200, 200]
    assert len(proxy.posts) > 2
    assert len({headers["idempotency-key"] for headers, _ in proxy.posts}) == 1
    assert [item["output"] for item in record["items"] if item["type"] == "mcp_call"] == ['{"status":"booked"}']
    assert {"takeover", "resume"} <= {event["type"] for event in record["events"]}
    last_ms = record["items"][-1]["duration_ms"] + 300
    heard = await cascade.transcribe(trimmed(sound)[-last_ms * audio.BYTES_PER_MS :], "en")
    assert "book" in heard.lower()
    assert word_error(confirmation, heard) <= 0.35, heard


@pytest.mark.sip
async def test_a_sip_call_books_the_table_while_every_gateway_and_worker_is_replaced(
    deployment, voice, cascade, say, tmp_path
):
    (ports := Ports()).copy(BOOKING, tmp_path)
    agent = tmp_path / "booking.yaml"  # Its tool has to wait while two workers load their models.
    agent.write_text(agent.read_text().replace('/book_table"}', '/book_table", timeout_s: 300}'))
    backend = tmp_path / "backend.py"
    backend.write_text(backend.read_text().replace("timeout=20", "timeout=300"))
    deployment.start(
        gateways=0, workers=2, engine="cascade", worker_flags=("--tts-voice", voice, "--turn-model", "none")
    )
    flags = ("--agent", tmp_path / "booking.yaml", "--phone-file", tmp_path / "phone.yaml")
    with balanced(deployment, *PHONE_FLAGS, *flags, "--webhook-secret", WEBHOOK_SECRET) as balancer:
        start_backend(deployment, tmp_path, ports.tools)
        pbx = deployment.add(Asterisk(tmp_path, balancer, SIP_PHONE_PASSWORD=Softphone.PASSWORD)).ready()
        api, database = Api(balancer), sqlite3.connect(tmp_path / "bookings.db")

        async def has_confirmed():
            last = (await api.record(call_id))["items"][-1]
            return last.get("role") == "assistant" and "book" in words_of(last).lower()

        with contextlib.closing(database):
            database.execute("BEGIN EXCLUSIVE")  # The booking has to wait for this.
            phone = deployment.add(Softphone(tmp_path, pbx, silence(6000) + say(WISH) + silence(240_000)))
            (call_id,) = await eventually(api.ids, "the call")
            await until_heard(api, call_id, "Is that right?")
            # The softphone can only play a file, so the yes is typed for it.
            async with connect(balancer.http, api_key=KEY, call_id=call_id) as sideband:
                await sideband.send(user_text("Yes."))
                await sideband.send({"type": "response.create"})
            await eventually(lambda: calls_a_tool(api, call_id), patience_s=90)
            for process in (*deployment.gateways, *deployment.workers):
                process.kill()
                process.start()
                await asyncio.to_thread(process.ready)
            database.rollback()
            await eventually(has_confirmed, patience_s=90)
            await api.hang_up(call_id, after_speech=True)
            await eventually(lambda: "terminated" in phone.log, "the hang-up")
            record = await api.ended(call_id)

    assert bookings_in(tmp_path) == [("Helen Carter", "05-08", "19:00", 4)]
    assert (record["phone"]["carrier"], record["phone"]["ended_by"]) == ("asterisk", "backend")
    assert {"takeover", "resume"} <= {event["type"] for event in record["events"]}
    last = record["items"][-1]
    heard = await cascade.transcribe(phone.heard()[-last["duration_ms"] * audio.BYTES_PER_MS :], "en")
    assert word_error(words_of(last), heard) <= 0.35, heard
