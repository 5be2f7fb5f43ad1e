// The console's controls.

import { Microphone, Speaker } from "./audio.js";
import { Conversation } from "./conversation.js";
import { Call } from "./stayline.js";
import { Transcript } from "./transcript.js";

const SAVED = "stayline-call";
const DROP_MS = 3000;
const STATES = { connecting: "Connecting…", open: "Connected", resuming: "Connection lost. Resuming…", closed: "No call" };
const NO_MICROPHONE = {
  NotAllowedError: "The microphone is blocked. Allow it for this site, by the icon beside the address, and start again.",
  NotFoundError: "No microphone was found. Plug one in and start again.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
  InsecureError: "A browser gives the microphone only to a page on HTTPS or on localhost.",
};

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const transcript = new Transcript(ui.transcript);
// The call that is under way, with its conversation, speaker and microphone.
let live = null;
let starting = false;

function tell(text) {
  ui.alert.textContent = text;
}

async function ask(path, options = {}) {
  const headers = { "content-type": "application/json", authorization: `Bearer ${ui.key.value.trim()}` };
  const response = await fetch(path, { ...options, headers });
  const body = await response.json().catch(() => ({}));
  if (response.status === 401) {
    ui.keyField.hidden = false;
    ui.settings.open = true;
    throw new Error(ui.key.value ? "The server refuses that API key." : "This server needs an API key.");
  }
  if (!response.ok) throw new Error(body.error?.message ?? `The server answers with ${response.status}.`);
  return body;
}

async function listModels() {
  const [chosen, { data }] = [ui.model.value, await ask("v1/models")];
  ui.model.replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
  tell(data.length ? "" : "No worker is ready yet. It may still be fetching its models.");
}

function settings() {
  const voice = ui.voice.value.trim() || "default";
  return { type: "realtime", instructions: ui.instructions.value, audio: { output: { voice } } };
}

async function start(saved = null) {
  starting = true;
  tell("");
  // The microphone comes first: a page that has it may play sound without a click, as it must after a reload.
  const microphone = saved?.typedOnly ? null : await openMicrophone();
  try {
    const options = { url: new URL(".", location.href), ticket: saved?.ticket };
    if (!saved) {
      // Trade the API key for a client secret: a key may have characters that a subprotocol cannot.
      const body = JSON.stringify({ session: { ...settings(), model: ui.model.value || null } });
      options.apiKey = (await ask("v1/realtime/client_secrets", { method: "POST", body })).value;
    }
    transcript.replace(saved?.lines ?? []);
    const [call, speaker] = [new Call(options), new Speaker()];
    call.resumes = saved?.resumes ?? 0;
    live = { call, speaker, microphone, conversation: new Conversation(call, speaker, transcript) };
    call.addEventListener("state", () => (call.state === "closed" ? end() : render()));
    call.addEventListener("route", render);
    mute(saved?.muted ?? false);
  } catch (error) {
    microphone?.close();
    tell(error instanceof TypeError ? "The server cannot be reached." : error.message);
  }
  starting = false;
  render();
}

async function openMicrophone() {
  const send = (samples) => {
    try {
      live?.call.sendAudio(samples);
    } catch (error) {
      tell(`${error.message} What you say now is lost.`);
    }
  };
  try {
    return await Microphone.open(send, () => tell("The microphone has gone. You can still type."));
  } catch (error) {
    tell(`${NO_MICROPHONE[error.name] ?? `The microphone failed: ${error.message}`} You can still type.`);
    return null;
  }
}

function end() {
  const { call, speaker, microphone } = live;
  live = null;
  speaker.close();
  microphone?.close();
  if (call.error) tell(call.error.message);
  mute(false);
  render();
}

function mute(muted) {
  ui.mute.setAttribute("aria-pressed", muted);
  if (live?.microphone) live.microphone.muted = muted;
}

function render() {
  const call = live?.call;
  document.body.dataset.state = call?.state ?? "closed";
  ui.state.textContent = STATES[document.body.dataset.state];
  ui.talk.textContent = call ? "End call" : "Start talking";
  ui.mute.disabled = !live?.microphone;
  ui.drop.disabled = !call;
  ui.model.disabled = Boolean(call);
  ui.gateway.textContent = (call?.state === "open" && call.gateway) || "–";
  ui.worker.textContent = call?.worker || "–";
  ui.resumes.textContent = call?.resumes ?? "–";
}

function animate() {
  ui.heard.value = live?.microphone?.level ?? 0;
  ui.spoken.value = live?.speaker.level ?? 0;
  ui.asleep.hidden = live?.speaker.context.state !== "suspended" || live.call.state !== "open";
  requestAnimationFrame(animate);
}

ui.talk.addEventListener("click", () => (live ? live.call.hangUp() : starting || start()));
ui.mute.addEventListener("click", () => mute(ui.mute.getAttribute("aria-pressed") !== "true"));
ui.drop.addEventListener("click", () => live.call.drop(DROP_MS));
ui.key.addEventListener("change", () => listModels().catch((error) => tell(error.message)));
for (const field of [ui.instructions, ui.voice]) {
  field.addEventListener("change", () => live?.call.send({ type: "session.update", session: settings() }));
}
ui.composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = ui.message.value.trim();
  if (!text || starting) return;
  if (!live) await start();
  if (!live) return;
  live.conversation.say(text);
  ui.message.value = "";
});
for (const gesture of ["click", "keydown"]) {
  addEventListener(gesture, () => [live?.speaker, live?.microphone].forEach((device) => device?.context.resume()));
}

// The resume ticket is stored only between pages, so that a duplicated tab cannot take over the call.
addEventListener("pagehide", () => {
  if (!live?.call.ticket) return;
  const { call, microphone } = live;
  const fields = { instructions: ui.instructions.value, voice: ui.voice.value };
  const sound = { typedOnly: !microphone, muted: ui.mute.getAttribute("aria-pressed") === "true" };
  const saved = { ticket: call.ticket, resumes: call.resumes, lines: transcript.lines, ...fields, ...sound };
  sessionStorage.setItem(SAVED, JSON.stringify(saved));
});
addEventListener("pageshow", () => {
  const saved = JSON.parse(sessionStorage.getItem(SAVED));
  sessionStorage.removeItem(SAVED);
  if (live) return;
  if (saved) {
    [ui.instructions.value, ui.voice.value] = [saved.instructions, saved.voice];
    start(saved);
  }
  listModels().catch((error) => saved || tell(error.message));
});

ui.settings.open = matchMedia("(min-width: 52rem)").matches;
render();
animate();
