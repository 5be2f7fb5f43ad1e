// Draws calls and their records. All that comes from a record goes into the page as text, never as markup.

import { create } from "./dom.js";
import { explain } from "./explanations.js";
import { figureOf } from "./transcript.js";

const STAGES = {
  end_of_turn: "end of turn",
  recognition: "recognition",
  first_token: "first token",
  tools: "tools",
  first_audio: "first audio",
};
const EVENTS = {
  takeover: "Taken over by worker",
  resume: "The caller resumed on",
  disconnected: "The caller disconnected",
  sideband_joined: "A sideband joined",
  hand_off: "Handed off to",
  fallback: "The fallback was taken for",
};
const NO_OUTCOME = {
  no_speech: "The caller said nothing.",
  not_checked: "This was a test whose scenario does not check it.",
  no_model: "No model is served that can tell it.",
  timeout: "No model answered in time.",
  invalid_answer: "The model's answers did not fit the schema.",
};
// The times are shown in tenths of a second.
const UNNOTICED_MS = 100;
const SPEAKERS = { user: "Caller", assistant: "Assistant", system: "System" };

const element = (tag, className, ...children) => create(tag, { className }, ...children);
const clock = (ms) => `${Math.floor(ms / 60_000)}:${String(Math.floor(ms / 1000) % 60).padStart(2, "0")}`;
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
const stateOf = (call) => call.end_reason?.replaceAll("_", " ") ?? (call.connected ? "live" : "live, caller away");
const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const pairsOf = (values, sign = "=") => Object.entries(values ?? {}).map(([name, value]) => name + sign + textOf(value));
const metadataOf = (call) => pairsOf(call.metadata);
const nameOf = (agent) => `${agent.name}@${agent.version}`;
const startOf = (call) => new Date(call.created_at * 1000).toLocaleString();

export const imagesOf = (item) => (item.content ?? []).filter(({ type }) => type === "input_image");

export function rowOf(call) {
  const about = [stateOf(call), clock(call.duration_ms), ...metadataOf(call)].join(" · ");
  const link = element("a", "", element("span", call.status, startOf(call)), element("small", "", about));
  if (call.agent) link.append(element("small", "", [nameOf(call.agent), ...pairsOf(call.outcome)].join(" · ")));
  link.href = `#${call.id}`;
  const row = element("li", "", link);
  row.dataset.key = call.id;
  return row;
}

export function aboutOf(call) {
  const facts = [startOf(call), clock(call.duration_ms), stateOf(call), call.model, `${call.usage.total_tokens} tokens`];
  const isWhole = call.complete && call.recording?.complete !== false;
  const notes = [!isWhole && "Part of this call was past a limit, and is missing.", whyNoRecording(call)];
  return [facts.join(" · "), ...metadataOf(call), ...notes.filter(Boolean)].join("\n");
}

function whyNoRecording({ recording, status }) {
  if (!recording) return "There is no recording: calls are recorded only where --archive and --record are set.";
  if (recording.status === "ready") return "";
  return status === "live" ? "The recording can be played once the call has ended." : "The recording is still being stored.";
}

/** The terms and descriptions for a call to an agent. */
export function agentOf(call) {
  if (!call.agent) return [];
  const { outcome_status: status, outcome_reason: reason } = call;
  const absent = status === "pending" ? "Not known yet." : (NO_OUTCOME[reason] ?? `The model has failed: ${reason}.`);
  const shortened = reason === "shortened" ? " (The call was long, so the model has read only a part of it.)" : "";
  const facts = {
    Agent: [call.agent, ...call.hand_offs].map(nameOf).join(" → "),
    Outcome: status === "completed" ? pairsOf(call.outcome, ": ").join("\n") : absent,
    Summary: call.summary && call.summary + shortened,
    State: pairsOf(call.state, ": ").join("\n"),
  };
  return Object.entries(facts).flatMap(([term, text]) => (text ? [element("dt", "", term), element("dd", "", text)] : []));
}

/**
 * Items, turns and events in the order of time. With `play`, each line that is in the recording gets a button.
 * `imageUrls` has the pictures that were fetched, by their ids.
 */
export function linesOf(call, play, imageUrls) {
  const timed = [
    ...call.items.filter((item) => item.type !== "function_call_output").map((item) => [item.at_ms, itemOf(item, play, imageUrls)]),
    ...call.turns.filter((turn) => turn.stages.length).map((turn) => [turn.end_ms, turnOf(turn)]),
    ...call.responses.filter(({ status }) => status === "failed").map((response) => [response.end_ms, failureOf(response)]),
    ...call.events.filter((event) => event.type in EVENTS).map((event) => [event.at_ms, eventOf(event)]),
  ];
  return timed.sort(([a], [b]) => a - b).map(([, line]) => line);
}

function itemOf(item, play, imageUrls) {
  let time = element("span", "", clock(item.at_ms));
  if (play && Number.isInteger(item.recording_ms)) {
    time = element("button", "", `▶ ${clock(item.recording_ms)}`);
    time.ariaLabel = `Play from ${clock(item.recording_ms)}`;
    time.onclick = () => play(item.recording_ms / 1000);
  }
  if (item.type !== "message") {
    const result = item.output ?? item.error?.message ?? "(no result)";
    const text = item.name ? `${item.name}(${item.arguments})\n→ ${result}` : item.type;
    return element("li", "tool", time, element("div", "", element("small", "", "Tool"), element("p", "", text)));
  }
  const images = imagesOf(item).map((part) => figureOf(part.source, imageUrls.get(part.image_id), part.kept ? "" : "not kept"));
  const heard = item.content.filter(({ type }) => type !== "input_image").map((part) => part.text ?? part.transcript ?? "").join("\n");
  const unheard = item.said?.slice(heard.length);
  const words = element("p", "", heard || (unheard ? "" : "(no words)"), ...(unheard ? [element("s", "", unheard)] : []));
  const notes = [SPEAKERS[item.role], unheard && "the struck words were not heard", item.deleted && "deleted later"];
  return element("li", item.role, time, element("div", "", element("small", "", notes.filter(Boolean).join(" · ")), element("div", "images", ...images), words));
}

function turnOf(turn) {
  const length = Math.max(...turn.stages.map((stage) => stage.end_ms ?? stage.start_ms), turn.start_ms + 1) - turn.start_ms;
  const bar = element("div", "bar");
  for (const { name, start_ms: start, end_ms: end } of turn.stages) {
    const [left, width] = [start - turn.start_ms, (end ?? start) - start].map((ms) => `${(100 * ms) / length}%`);
    Object.assign(bar.appendChild(element("span", name)).style, { left, width });
  }
  const legend = Object.entries(STAGES)
    .filter(([name]) => turn[`${name}_ms`] !== null)
    .map(([name, label]) => element("span", `legend ${name}`, `${label} ${turn[`${name}_ms`]} ms `));
  const wait = element("span", "", turn.wait_ms === null ? "" : `${seconds(turn.wait_ms)} wait`);
  return element("li", "turn", wait, element("div", "", bar, element("small", "", ...legend), element("small", "", differenceIn(turn, length))));
}

/** Why the stages, which take `lengthMs` from first to last, do not add up to the wait. */
function differenceIn(turn, lengthMs) {
  if (turn.wait_ms === null) return "";
  if (lengthMs > turn.wait_ms + UNNOTICED_MS) {
    return `The wait ended with the first words, such as a holding phrase. The stages go on to the answer, after ${seconds(lengthMs)}.`;
  }
  const restMs = Object.keys(STAGES).reduce((rest, name) => rest - turn[`${name}_ms`], turn.wait_ms);
  return restMs > UNNOTICED_MS ? `${seconds(restMs)} of the wait was in no stage, as when a reply waits for another or for a worker.` : "";
}

function failureOf({ end_ms: at, reason: code }) {
  const text = `The reply failed. ${explain({ code, message: `Its error was ${code}, of which the worker's log says more.` })}`;
  return element("li", "event failure", element("span", "", clock(at)), element("small", "", text));
}

function eventOf(event) {
  const text = `${EVENTS[event.type]} ${event.process ?? ""}`;
  return element("li", "event", element("span", "", clock(event.at_ms)), element("small", "", text));
}
