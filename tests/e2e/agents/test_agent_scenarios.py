"""`stayline test --agent`, against a chat model that calls whatever tool the caller names."""

import os
import re

import httpx2
import orjson
import pytest
import yaml

from stayline.audio.formats import NATIVE, AudioFormat, convert
from tests.support.calls import KEY, WEBHOOK_SECRET, bearer, receiver
from tests.support.clients.phones import AUTH_TOKEN
from tests.support.processes import free_port, run_stayline
from tests.support.servers.backend import Plain, calls, says
from tests.support.sounds import noise
from tests.support.waiting import until

# The phone condition's line has an echo. Its delay can be told from a sound like speech, and not from the usual tone.
WIDE_BAND_VOICE = Plain(200, convert(noise(300, level=0.6), NATIVE, AudioFormat("wav", 24_000)))
PIN = "73914268"
DESK = """\
instructions: You answer for {{branch}}.
variables: {branch: Elm Street}
greeting: {say: "{{branch}}, hello.", interruptible: false}
check_arguments: false
tools:
  - name: verify
    parameters: {properties: {pin: {type: string, title: PIN, secret: true, minLength: 8, maxLength: 8}}}
    http: {url: BACKEND/verify}
    sets: [patient]
    max_tries: 2
    fallback: {say: I cannot verify you., hang_up: true}
    result: {patient: canned}
  - name: order
    requires: [patient]
    http: {url: BACKEND/order}
    fallback: {say: Orders are down.}
    result: ordered
  - name: unready
    http: {url: BACKEND/unready}
  - name: slow
    http: {url: BACKEND/slow, timeout_s: 0.2}
    fallback: {say: That took too long.}
    result: late
    takes: 5
  - name: note
    result: noted
  - {type: mcp, server_label: tools, allowed_tools: [get_weather], require_approval: never}
hand_off: {billing: For bills.}
transfers: {night: +1 202 555 0111}
outcome: {result: [ordered, informed]}
"""
OUTCOME = {"result": "ordered", "summary": "The caller asked for a refill."}
ARGUMENTS = {"tools__get_weather": {"city": "Paris"}, "phone__transfer": {"to": "night"}}


def model(body):
    """It calls the tool that the caller names after "Use", and otherwise says its instructions' first sentence."""
    if body.get("tool_choice") == "required":
        function = body["tools"][0]["function"]
        return calls(**{function["name"]: {name: OUTCOME[name] for name in function["parameters"]["properties"]}})
    last, instructions = body["messages"][-1], body["messages"][0]["content"]
    if last["role"] == "user" and (named := re.search(r"Use (\w+)\.$", last["content"])):
        return calls(**{named[1]: ARGUMENTS.get(named[1], {})})
    return says(instructions.partition(".")[0].replace("You answer for", "Here is") + ".")


@pytest.fixture(scope="module")
def served(deployed):
    """A gateway with a key and a carrier, and the backend that its agents may use."""
    with receiver(lambda headers, body: (200, b'{"patient": "real"}')) as backend:
        settings = {"STAYLINE_PUBLIC_URL": (url := f"http://127.0.0.1:{(port := free_port())}")}
        settings |= {"STAYLINE_TWILIO_AUTH_TOKEN": AUTH_TOKEN, "STAYLINE_API_KEY": KEY}
        flags = ("--allow-tool-url", backend.url, "--webhook-secret", WEBHOOK_SECRET, "--max-request-rate", 1000)
        gateway = deployed.gateway(*flags, port=port, **settings).ready()
        yield backend, settings | {"STAYLINE_URL": url}
        gateway.save_coverage()
        gateway.kill()


class Desk:
    """An agent's files, and the commands that use them."""

    def __init__(self, folder, backend, settings):
        self.folder, self.backend, self.settings, self.file = folder, backend, settings, folder / "desk.yaml"
        self.file.write_text(DESK.replace("BACKEND", backend.url))
        (folder / "billing.yaml").write_text("instructions: You answer for billing.")
        (folder / "line.wav").write_bytes(convert(noise(600), NATIVE, AudioFormat("wav", 24_000)))

    def run(self, *arguments):
        return run_stayline(*arguments, **self.settings)

    def test(self, scenarios, *flags):
        """`scenarios` are by name. Each calls the file, unless it says otherwise."""
        for name, scenario in scenarios.items():
            given = {key: value for key, value in ({"agent": "desk.yaml"} | scenario).items() if value is not None}
            (self.folder / f"{name}.yml").write_text(yaml.safe_dump(given, sort_keys=False))
        files = [self.folder / f"{name}.yml" for name in scenarios]
        return self.run("test", *files, "--json", self.folder / "out.json", "--parallel", 6, "--verbose", *flags)

    def failures(self, scenarios, *flags):
        run = self.test(scenarios, *flags)
        assert run.stderr == ""
        self.shown, self.runs = run.stdout, orjson.loads((self.folder / "out.json").read_bytes())["runs"]
        print(self.shown)
        return {f"{each['scenario']} {each['condition']}": each["failures"] for each in self.runs if each["failures"]}

    def api(self, method, path, **options):
        return httpx2.request(
            method, self.settings["STAYLINE_URL"] + path, headers=bearer(), trust_env=False, **options
        )


@pytest.fixture
def desk(stack, served, tmp_path):
    stack.chat.default = model
    served[0].posts.clear()
    return Desk(tmp_path, *served)


def uses(*tools, **scenario):
    return {"caller": [f"Use {tool}." for tool in tools], "secrets": {"pin": PIN}} | scenario


def test_canned_tools_run_the_state_the_gates_the_tries_and_the_fallbacks_and_reach_no_backend(desk):
    whole = [
        {"order": ["verify", "order", "note"]},
        {"called": "order", "times": 1},
        {"state": {"patient": "canned"}},
        {"says": "Oak Avenue, hello"},
        {"handed_off": "billing"},
        {"says": "Here is billing"},
        {"outcome": {"result": "ordered"}},
        {"summary": "refill"},
        {"end_reason": "caller_hung_up"},
    ]
    wrong = {"error": "wrong"}
    scenarios = {
        "whole": uses(
            "verify", "order", "note", "hand_off_to_billing", variables={"branch": "Oak Avenue"}, expect=whole
        ),
        "second": uses(
            "verify", "verify", results_in_turn={"verify": [wrong, {"patient": 2}]}, expect=[{"state": {"patient": 2}}]
        ),
        "used-up": uses(
            *("verify", "verify", "note"),
            results={"verify": wrong},
            expect=[{"end_reason": "agent_hung_up"}, {"state": {"patient": None}}, {"never_called": "note"}],
        ),
        "slow": uses("slow", expect=[{"says": "took too long"}]),
        "down": uses("verify", "order", down=["order"], expect=[{"says": "Orders are down"}]),
    }
    assert desk.failures(scenarios, "--junit", desk.folder / "out.xml") == {}
    assert desk.backend.posts == []
    assert "(keys in the PIN)" in desk.shown
    assert PIN not in desk.shown + (desk.folder / "out.json").read_text()
    assert desk.api("GET", "/v1/agents/desk").status_code == 404
    record = desk.api("GET", f"/v1/realtime/calls/{desk.runs[0]['call_id']}").json()
    assert record["metadata"] == {"test": "true"}
    assert record["agent"] == {"name": "desk", "version": 0}
    unchecked = f"/v1/realtime/calls/{desk.runs[1]['call_id']}"
    assert until(lambda: desk.api("GET", unchecked).json()["outcome_reason"]) == "not_checked"


def test_each_check_can_fail_and_a_tool_that_cannot_be_canned_says_so(desk, stack):
    checks = [
        {"order": ["order", "verify"]},
        {"order": ["verify", "note"]},
        {"state": {"patient": "other"}},
        {"handed_off": "billing"},
        {"outcome": {"result": "informed"}},
        {"summary": "invoice"},
        {"end_reason": "agent_transferred"},
    ]
    anything = [{"never_says": "never"}]
    scenarios = {
        "checks": uses("verify", "order", expect=checks),
        "handed": uses("hand_off_to_billing", expect=[{"never_handed_off": "billing"}]),
        "unready": uses("unready", expect=anything),
        "mcp": uses("tools__get_weather", expect=anything),
        "no-pin": uses("verify", secrets=None, expect=anything),
    }
    made = stack.tool_calls()
    assert desk.failures(scenarios) == {
        "checks typed": [
            "the order was verify, order, not order, verify",
            "note was not called, so the order was not verify, note",
            'the state has patient "canned", not "other"',
            "the call was not handed off to billing",
            'the outcome has result "ordered", not "informed"',
            'the summary lacks "invoice"',
            "the call ended as caller_hung_up, not agent_transferred",
        ],
        "handed typed": ["the call was handed off to billing"],
        "unready typed": ["the agent called unready, which has no canned `result`: give it one, or pass --real-tools"],
        "mcp typed": ["the agent called get_weather, and an MCP server's tools run only with --real-tools"],
        "no-pin typed": ["the agent asked for the PIN, and the scenario's `secrets` have no `pin`"],
    }
    assert desk.backend.posts == []
    assert stack.tool_calls() == made


def test_real_tools_get_the_secret_and_the_test_mark_and_the_scenarios_own_results_hold(desk):
    expect = [{"state": {"patient": "real"}}, {"order": ["verify", "order", "get_weather"]}]
    scenario = uses(
        "verify", "order", "tools__get_weather", metadata={"shop": "7"}, results={"order": "ok"}, expect=expect
    )
    assert desk.failures({"real": scenario}, "--real-tools") == {}
    ((headers, body),) = desk.backend.posts
    assert orjson.loads(body)["arguments"] == {"pin": PIN}
    assert orjson.loads(body)["metadata"] == {"shop": "7", "test": "true"}
    assert "webhook-signature" in headers


def test_a_stored_agent_is_called_in_the_version_that_is_named_and_a_call_becomes_its_scenario(desk):
    text = desk.file.read_text().replace("hand_off: {billing: For bills.}", "name: stored")
    for branch, share in (("First", 100), ("Second", 100), ("Candidate", 99)):
        body = yaml.safe_load(text.replace("Elm Street", branch))
        assert desk.api("PUT", f"/v1/agents/stored?share={share}", json=body).status_code == 200
    scenarios = {
        "released": uses("verify", "order", agent="stored", expect=[{"says": "Second, hello"}]),
        "first": {"agent": "stored@1", "expect": [{"says": "First, hello"}]},
    }
    assert desk.failures(scenarios) == {}
    assert [each["agent"] for each in desk.runs] == ["stored@2", "stored@1"]

    made = desk.run("calls", "scenario", desk.runs[0]["call_id"], "--out", out := desk.folder / "made.yaml")
    assert made.returncode == 0, made.stderr
    scenario = yaml.safe_load(out.read_text())
    assert scenario["agent"] == "stored"
    assert scenario["results_in_turn"] == {"verify": [{"patient": "canned"}], "order": ["ordered"]}
    assert {"never_called": "unready"} in scenario["expect"]
    assert desk.failures({"again": scenario}) == {}
    assert desk.failures({"first": scenarios["first"]}, "--model", "agent/stored@3") == {
        "first typed": ['the agent never said "First, hello"']
    }


def test_every_condition_and_a_transfer_on_the_phone(desk, stack):
    stack.ears.default = Plain(200, {"text": "Use verify."})
    expect = [{"says": "Elm Street, hello"}, {"state": {"patient": "canned"}}, {"called": "verify", "times": 1}]
    scenario = uses(caller=[{"sound": "line.wav"}], expect=expect)
    assert desk.failures({"each": scenario}, "--condition", "typed,spoken,telephone,dropped") == {}
    assert [each["condition"] for each in desk.runs if "dropped" in str(each["steps"])] == ["dropped"]

    stack.voice.default = WIDE_BAND_VOICE
    transfer = uses(caller=[{"type": "Use verify."}, {"type": "Use phone__transfer."}])
    assert (
        desk.failures(
            {"transfer": transfer | {"expect": [*expect, {"end_reason": "agent_transferred"}]}}, "--condition", "phone"
        )
        == {}
    )


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"expect": [{"handed_off": "biling"}]}, r"wrong.yml:3: The call cannot be handed off to `biling`. Did you"),
        ({"expect": [{"state": {"patent": None}}]}, r"wrong.yml:3: No tool `sets` `patent`. Did you mean `patient`"),
        ({"down": ["ordr"]}, r"wrong.yml:2: The agent has no function `ordr`. Did you mean `order`"),
        ({"variables": {"brunch": "x"}}, r"wrong.yml:3: The agent has no variable 'brunch'"),
        ({"now": "noon"}, r"wrong.yml:2: `now` looks like"),
        ({"agent": "nobody"}, r"There is no agent 'nobody'"),
    ],
)
def test_a_mistake_gets_its_line_before_any_call(desk, scenario, message):
    run = desk.test({"wrong": scenario | {"expect": scenario.get("expect", [{"says": "hello"}])}})
    assert (run.returncode, run.stdout) == (os.EX_CONFIG, "")
    assert re.search(message, run.stderr), run.stderr


def test_a_file_needs_its_urls_allowed_only_for_real_tools(desk):
    desk.file.write_text(DESK.replace("BACKEND", f"http://127.0.0.1:{free_port()}"))
    scenarios = {"greets": {"expect": [{"says": "hello"}]}}
    assert desk.failures(scenarios) == {}
    assert re.search(r"desk.yaml:8: .* is under no prefix", desk.test(scenarios, "--real-tools").stderr)


def test_a_session_is_still_played_through_the_phone_leg(desk, stack):
    session = {"agent": None, "session": {"instructions": "You answer for Joe."}, "caller": [{"type": "Hello."}]}
    stack.voice.default = WIDE_BAND_VOICE
    assert desk.failures({"plain": session | {"expect": [{"says": "Here is Joe"}]}}, "--condition", "phone") == {}
