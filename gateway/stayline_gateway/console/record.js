// Draws calls and their records. All that comes from a record goes into the page as text, never as markup.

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
};
const SPEAKERS = { user: "Caller", assistant: "Assistant", system: "System" };

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const clock = (ms) => `${Math.floor(ms / 60_000)}:${String(Math.floor(ms / 1000) % 60).padStart(2, "0")}`;
const stateOf = (call) => call.end_reason?.replaceAll("_", " ") ?? (call.connected ? "live" : "live, caller away");
const metadataOf = (call) => Object.entries(call.metadata).map((pair) => pair.join("="));
const startOf = (call) => new Date(call.created_at * 1000).toLocaleString();

export function rowOf(call) {
  const about = [stateOf(call), clock(call.duration_ms), ...metadataOf(call)].join(" · ");
  const link = element("a", "", element("span", call.status, startOf(call)), element("small", "", about));
  link.href = `#${call.id}`;
  return element("li", "", link);
}

export function aboutOf(call) {
  const facts = [startOf(call), clock(call.duration_ms), stateOf(call), call.model, `${call.usage.total_tokens} tokens`];
  const isWhole = call.complete && call.recording?.complete !== false;
  return [facts.join(" · "), ...metadataOf(call), ...(isWhole ? [] : ["Part of this call was past a limit, and is missing."])].join("\n");
}

/** Items, turns and events in the order of time. With `play`, each line that is in the recording gets a button. */
export function linesOf(call, play) {
  const timed = [
    ...call.items.filter((item) => item.type !== "function_call_output").map((item) => [item.at_ms, itemOf(item, play)]),
    ...call.turns.filter((turn) => turn.stages.length).map((turn) => [turn.end_ms, turnOf(turn)]),
    ...call.events.filter((event) => event.type in EVENTS).map((event) => [event.at_ms, eventOf(event)]),
  ];
  return timed.sort(([a], [b]) => a - b).map(([, line]) => line);
}

function itemOf(item, play) {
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
  const heard = item.content.map((part) => part.text ?? part.transcript ?? "").join("\n");
  const unheard = item.said?.slice(heard.length);
  const words = element("p", "", heard || (unheard ? "" : "(no words)"), ...(unheard ? [element("s", "", unheard)] : []));
  const notes = [SPEAKERS[item.role], unheard && "the struck words were not heard", item.deleted && "deleted later"];
  return element("li", item.role, time, element("div", "", element("small", "", notes.filter(Boolean).join(" · ")), words));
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
  const wait = element("span", "", turn.wait_ms === null ? "" : `${(turn.wait_ms / 1000).toFixed(1)} s wait`);
  return element("li", "turn", wait, element("div", "", bar, element("small", "", ...legend)));
}

function eventOf(event) {
  const text = `${EVENTS[event.type]} ${event.process ?? ""}`;
  return element("li", "event", element("span", "", clock(event.at_ms)), element("small", "", text));
}

/** Change only the children that differ, so that a refresh takes away neither the focus nor a selection. */
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (old?.isEqualNode(child)) return;
    const hadFocus = old?.contains(document.activeElement);
    old ? old.replaceWith(child) : parent.append(child);
    if (hadFocus) child.querySelector("a, button")?.focus();
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}
