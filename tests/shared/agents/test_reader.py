"""An agent's file: what it becomes, and the line and the cause of each mistake."""

import re

import orjson
import pytest

from stayline.agents.reader import read_agent_file, read_agent_files, read_definition
from stayline.domain.agents import Fallback, Greeting, HandOff, HttpEndpoint, KnowledgeFile, SecretParameter, ToolRules
from stayline.domain.config import Phone, Transfer
from stayline.domain.errors import Refusal, StartupError
from stayline.files.document import JsonBody
from tests.support.processes import ROOT

WHOLE = """\
instructions: You take repeat prescriptions for {{branch}}, from {{customer}} at {{caller_number}}.
variables: {branch: 12}
greeting: {say: This call is recorded. Can I help?, interruptible: no}
knowledge: [policies.md]
tools:
  - name: verify_patient
    parameters:
      type: object
      properties:
        date_of_birth: {type: string, format: date}
        pin: {type: string, title: PIN, secret: yes, minLength: 4, maxLength: 4}
        card_code: {type: string, x-secret: Key in the code., pattern: '^[0-9]{3,4}$'}
      required: [date_of_birth, pin]
    http: {url: "https://api.example.com/verify", headers: {Authorization: "Bearer ${secret:CRM}"}, timeout_s: 8}
    sets: patient
    max_tries: 3
    fallback: {say: Let me put you through., transfer: desk}
  - name: order_refill
    parameters: {type: object, properties: {drug: {type: string}}}
    requires: [patient]
    say: "{drug}. Shall I order it?"
    result: {status: ordered}
  - {type: mcp, server_label: crm, requires: [patient]}
hand_off: {billing: For questions about an invoice.}
transfers: {desk: "+1 202 555 0143"}
outcome: {result: [refilled, no], stars: [1, 2], verified: boolean, reason: Why they called.}
"""
HTTP = "http: {url: 'https://a.example/t'}"


@pytest.fixture
def read(tmp_path):
    def read(text, name="refills.yaml"):
        (tmp_path / "policies.md").write_text("We close at six.")
        (tmp_path / name).write_text(text)
        return read_agent_file(tmp_path / name)

    return read


def tool(*lines, pin="{type: string}"):
    """Its first line is the file's third, and the parameter is on the line after the last."""
    return "tools:\n  - name: t\n" + "".join(
        f"    {each}\n" for each in (*lines, f"parameters: {{properties: {{pin: {pin}}}}}")
    )


def test_a_file_becomes_a_locked_session_and_an_agent(read):
    file = read(WHOLE)
    settings, agent = file.definition.settings, file.definition.agent
    assert (agent.name, settings.locked, settings.greeting) == (
        "refills",
        True,
        Greeting("This call is recorded. Can I help?", False),
    )
    assert file.definition.variables == {"branch": "12", "customer": None, "caller_number": "unknown"}
    assert agent.tools["verify_patient"] == ToolRules(
        HttpEndpoint("https://api.example.com/verify", {"Authorization": "Bearer ${secret:CRM}"}, 8),
        sets=("patient",),
        max_tries=3,
        secrets=(
            SecretParameter("pin", "PIN", "", 4, 4),
            SecretParameter("card_code", "card code", "Key in the code.", 3, 4),
        ),
        fallback=Fallback("Let me put you through.", transfer="desk"),
    )
    assert agent.tools["order_refill"] == agent.servers["crm"] == ToolRules(requires=("patient",))
    assert [each.say for each in settings.tools] == [None, "{drug}. Shall I order it?"]
    assert agent.hand_offs == {"billing": HandOff("For questions about an invoice.")}
    assert file.definition.phone == Phone(transfers=(Transfer("desk", "tel:+12025550143"),))
    assert file.knowledge == [KnowledgeFile("policies.md", "We close at six.")]


def test_no_model_is_shown_a_secret_parameter(read):
    shown = read(WHOLE).definition.settings.tools[0].parameters
    assert (list(shown["properties"]), shown["required"]) == (["date_of_birth"], ["date_of_birth"])


def test_an_outcome_is_short_for_a_schema(read):
    assert read(WHOLE).definition.agent.outcome["properties"] == {
        "result": {"type": "string", "enum": ["refilled", "no"]},
        "stars": {"type": "integer", "enum": [1, 2]},
        "verified": {"type": "boolean"},
        "reason": {"type": "string", "description": "Why they called."},
    }


def test_what_is_pushed_is_read_by_the_server_as_the_file_was(read):
    file = read(WHOLE)
    again = read_definition(JsonBody(orjson.loads(orjson.dumps(file.body))), "refills")
    assert (again.definition, again.knowledge) == (file.definition, file.knowledge)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("voice: a\ninstructons: x", ":2: .*Did you mean `instructions`"),
        ("session: {}", ":1: .*top level"),
        ("voice: a\nversion: 3", ":2: .*no key `version`"),
        ("voice: a\nname: my agent", ":2: An agent's name"),
        ("voice: a\nmodel: agent/other", ":2: .*not another agent"),
        ("voice: a\nclock: {time_zone: Mars}", ":2: There is no time zone"),
        ('voice: a\ninstructions: "\\ud83d"', ":2: .*half of a character"),
        ("variables: {branch: a}\ninstructions: '{{brnach}}'", ":2: .*Did you mean `branch`"),
        ("voice: a\ngreeting: 'Hello {{first name}}'", ":2: .* is no variable"),
        ("voice: a\napology: 'Sorry, {{name}}'", ":2: Variables are filled only"),
        ("voice: a\ninstructions: '${secret:CRM}'", ":2: A secret can only be named"),
        ("voice: a\ntransfers: {desk: the desk}", ":2: .*is no target"),
        ("voice: a\nhand_off: {refills: Again.}", ":2: .*itself"),
        ("voice: a\nhand_off: {billing: }", ":2: Expected"),
        ("voice: a\nfallback: {transfer: desk}", ":2: `desk` is not among the `transfers`"),
        ("voice: a\nfallback: {hand_off: b, hang_up: true}", ":2: A fallback has"),
        ("voice: a\noutcome: {done: bolean}", ":2: .*Did you mean `boolean`"),
        ("voice: a\noutcome: {result: []}", ":2: A list has"),
        ("voice: a\nknowledge: [nothing.md]", ":2: Cannot read"),
        ("knowledge:\n  - policies.md\n  - ./policies.md", ":3: .*twice"),
        ("voice: a\nvariables: {branch: Elm Street, London}", ":2: `London` has no default"),
        ("tools:\n  - name: order refill", ":2: A tool's name"),
        ("tools:\n  - name: a\n  - name: a", ":3: There are two tools"),
        ("tools:\n  - name: hand_off_to_billing", ":2: .*those of `hand_off`"),
        ("tools: [{name: book}]\ntool_choice: boko", ":2: .*Did you mean `book`"),
        ("tools:\n  - {name: a, sets: patient}\n  - {name: b, requires: pateint}", ":3: .*Did you mean `patient`"),
        (f"tools:\n  - {{type: mcp, server_label: a, {HTTP}}}", ":2: `http` is only for a function"),
        (tool("require: [a]"), ":3: There is no key `require`.*Did you mean `requires`"),
        (tool("http: https://a.example"), ":3: `http` has a `url`"),
        (tool(HTTP, "headers: {A: b}"), ":4: `headers` is not a function's"),
        (tool("http: {url: 'https://me:hunter2@a.example'}"), ":3: .*password"),
        (tool("http: {url: 'https://a.example/{{id}}'}"), ":3: A URL is used as it stands"),
        (tool("http: {url: 'https://a.example', timeout_s: 301}"), ":3: Expected"),
        (tool("http: {url: 'https://a.example', headers: {authorization: Bearer hunter2}}"), ":3: .*Name a secret"),
        (tool("http: {url: 'https://a.example', headers: {X-API-Key: hunter2}}"), ":3: .*Name a secret"),
        (tool("http: {url: 'https://a.example', headers: {A: '${secrets:hunter2}'}}"), ":3: A secret is named as in"),
        (tool("http: {url: 'https://a.example', headers: {Host: b}}"), ":3: .*the worker's to set"),
        (tool("http: {url: 'https://a.example', headers: {A: \"a\\nhunter2\"}}"), ":3: .*one line"),
        (tool("say: Shall I?"), ":3: `say` leaves out {pin}"),
        (tool("say: '{pin} {pim}'"), ":3: `pim` is not a parameter"),
        (tool("say: '{{pin}}'"), ":3: .*single braces"),
        (tool("say: '{pin}'", "confirm: never"), ":3: .*there is none"),
        (tool("say: '{pin}'", HTTP, pin="{secret: true}"), ":3: `pin` is secret"),
        (tool(pin="{secret: true}"), ":3: Only a tool with `http`"),
        (tool(HTTP, pin="{secret: }"), ":4: Expected"),
        (tool(HTTP, pin="{secret: flase}"), ":4: .*true, false, or the words"),
        (tool(HTTP, pin="{secret: true, type: boolean}"), ":4: .*keyed in as digits"),
        (tool(HTTP, pin="{secret: true, enum: ['1']}"), ":4: There is no key `enum`"),
        (tool(HTTP, pin="{secret: true, minLength: 5, maxLength: 4}"), ":4: No entry has"),
        (tool(HTTP, pin="{properties: {inner: {secret: true}}}"), ":4: `secret` cannot be used here"),
        *(
            (tool(HTTP, pin=f"{{{slip}: true}}"), ":4: .*`secret`")
            for slip in ("secert", "x-secrte", "Secret", "x-is-secret")
        ),
        (tool(HTTP, pin="{secret: true}") + "keypad: true", ":5: .*cannot have `keypad`"),
    ],
)
def test_a_mistake_has_its_line_and_its_cause(read, text, expected):
    with pytest.raises(StartupError, match=f"refills.yaml{expected}") as refused:
        read(text)
    assert "hunter2" not in str(refused.value)


def test_a_tool_cannot_meet_its_own_requirement(read):
    text = "tools: [{name: a, sets: x, requires: y}, {name: b, sets: y, requires: x}, {name: c, sets: z}]"
    assert read(text).definition.unmet_requirements().keys() == {"x", "y"}


def test_a_folder_of_knowledge_gives_its_texts_and_warns_of_the_rest(read, tmp_path):
    for name in ("docs/a.md", "docs/deep/b.TXT", "docs/logo.png", "docs/.git/c.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Café", "utf-16")
    file = read("knowledge: docs/")
    assert file.knowledge == [KnowledgeFile("docs/a.md", "Café"), KnowledgeFile("docs/deep/b.TXT", "Café")]
    assert ["logo.png" in warning.message for warning in file.warnings] == [True]


def test_a_request_cannot_name_a_file_of_the_server(tmp_path):
    (path := tmp_path / "private.md").write_text("Private.")
    with pytest.raises(Refusal) as refused:
        read_definition(JsonBody({"knowledge": [str(path)]}), "a")
    assert refused.value.problem.param == "knowledge[0]"


def test_two_files_cannot_be_one_agent(read, tmp_path):
    read("name: same", "a.yaml"), read("name: same", "b.yaml")
    with pytest.raises(StartupError, match=r"b\.yaml:1: Another of these files"):
        read_agent_files([tmp_path])


def test_the_manuals_first_file_is_an_agent(read):
    text = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/agents.md").read_text())[1]
    assert read(text).definition.settings.greeting == Greeting("This call is recorded. How can I help?")
