// The console's controls.

import { ask, KeyError } from "./api.js";
import { Microphone, Speaker } from "./audio.js";
import { Banner } from "./banner.js";
import { Conversation } from "./conversation.js";
import { Settings } from "./settings.js";
import { Call } from "./stayline.js";
import { Transcript } from "./transcript.js";

const SAVED = "stayline-call";
const DROP_MS = 3000;
const RETRY_MS = 2000;
const DOUBLE_CLICK_MS = 600;
const PROMPT_MS = 500; // A microphone that is already allowed opens sooner.
const STATES = { connecting: "Connecting…", open: "Connected", resuming: "Connection lost. Resuming…", closed: "No call" };
const TRANSPORTS = { webrtc: "WebRTC", websocket: "WebSocket" };
const DROP_HINTS = {
  webrtc: "It comes back in three seconds, and the answer goes on. What you say meanwhile is lost.",
  websocket: "It comes back in three seconds. Keep talking: nothing is lost.",
};
const ASKED_TRANSPORT = new URLSearchParams(location.search).get("transport") ?? "auto";
const NO_MICROPHONE = {
  NotAllowedError: "The microphone is blocked. Allow it for this site, by the icon beside the address.",
  NotFoundError: "No microphone was found. Plug one in.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
  InsecureError: "A browser gives the microphone only to a page on HTTPS or on localhost.",
};

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const banner = new Banner(ui.alert);
const settings = new Settings(ui);
const transcript = new Transcript(ui.transcript);
// The call that is under way, with its conversation, speaker and microphone.
let live = null;
let starting = false;
let retryTimer = 0;

/** List the models, and start a call if a typed message is waiting for one. It is tried until it works. */
async function refresh() {
  try {
    const { data } = await ask("v1/models", ui.key.value.trim());
    if (!data.length) throw new Error("No worker is ready yet. It may still be fetching its models.");
    settings.offer(data);
    banner.clear("server");
    if (transcript.unsent.length) start();
  } catch (error) {
    failed(error);
  }
}

function refreshIn(delayMs) {
  clearTimeout(retryTimer);
  retryTimer = setTimeout(refresh, delayMs);
}

function failed(error) {
  const isKey = error instanceof KeyError;
  // A call that is under way needs neither the key nor the list.
  if (!live) banner.show("server", error.message);
  if (isKey) [ui.keyField.hidden, ui.settings.open] = [false, ui.settings.open || !live];
  else refreshIn(RETRY_MS);
}

async function start() {
  if (live || starting) return;
  starting = true;
  render();
  try {
    // Trade the API key for a client secret: a key may have characters that a subprotocol cannot.
    const session = { ...settings.take(), model: ui.model.value || null };
    const secret = await ask("v1/realtime/client_secrets", ui.key.value.trim(), { session });
    transcript.replace(transcript.unsent);
    join({ apiKey: secret.value, transport: ASKED_TRANSPORT });
    if (transcript.unsent.length) live.conversation.say(transcript.unsent);
    openMicrophone();
  } catch (error) {
    failed(error);
  }
  starting = false;
  render();
}

function resume(saved) {
  settings.values = saved.settings ?? {};
  transcript.replace(saved.lines);
  // A call that has fallen back does not wait for UDP again.
  join({ ticket: saved.ticket, transport: saved.transport === "webrtc" ? ASKED_TRANSPORT : "websocket" });
  live.call.resumes = saved.resumes;
  mute(saved.muted);
  if (!saved.typedOnly) openMicrophone();
  render();
}

function join(options) {
  const [call, speaker] = [new Call({ url: new URL(".", location.href), ...options }), new Speaker()];
  live = { call, speaker, microphone: null, opening: false, conversation: new Conversation(call, speaker, transcript) };
  settings.follow(call);
  banner.clear("server");
  call.addEventListener("route", render);
  call.addEventListener("state", () => {
    if (call.state === "open") banner.clear("call");
    if (call.state === "open" && call.transport === "webrtc") speaker.watch(call.speaker.srcObject);
    if (call.state === "closed") end();
    render();
  });
}

/** The call does not wait for this: the browser's question may never be answered. */
async function openMicrophone() {
  const mine = live;
  if (!mine || mine.microphone || mine.opening) return;
  mine.opening = true;
  const tell = (text) => live === mine && banner.show("microphone", `${text} You can still type.`);
  const prompt = setTimeout(tell, PROMPT_MS, "Waiting for the microphone: your browser is asking whether to allow it.");
  const gone = () => {
    mine.microphone?.close();
    mine.microphone = mine.call.microphone = null;
    tell("The microphone has gone.");
    render();
  };
  try {
    mine.microphone = await Microphone.open(sendAudio, gone);
    if (live !== mine) return mine.microphone.close();
    mine.microphone.muted = isMuted();
    mine.call.microphone = mine.microphone.stream;
    // A page that has the microphone may play sound without a click, as it must after a reload.
    wake();
    banner.clear("microphone");
  } catch (error) {
    tell(NO_MICROPHONE[error.name] ?? `The microphone failed: ${error.message}`);
  } finally {
    clearTimeout(prompt);
    mine.opening = false;
    render();
  }
}

function sendAudio(samples) {
  try {
    if (live?.call.transport === "websocket") live.call.sendAudio(samples);
    banner.clear("backlog");
  } catch (error) {
    banner.show("backlog", `${error.message} What you say now is lost.`);
  }
}

function wake() {
  for (const device of [live?.speaker, live?.microphone]) device?.context.resume();
  live?.call.speaker?.play().catch(() => {}); // The page says that it is still silent.
}

function end() {
  const { call, speaker, microphone } = live;
  live = null;
  speaker.close();
  microphone?.close();
  settings.follow(null);
  mute(false);
  for (const cause of ["microphone", "backlog", "call"]) banner.clear(cause);
  if (call.error) banner.show("call", call.error.message);
  // Messages wait for the next try only if this call failed to open.
  if (call.error && !call.session && transcript.unsent.length) return refreshIn(RETRY_MS);
  for (const { id } of transcript.unsent) transcript.set(id, { delivery: "failed" });
}

function isMuted() {
  return ui.mute.getAttribute("aria-pressed") === "true";
}

function mute(muted) {
  ui.mute.setAttribute("aria-pressed", muted);
  if (live?.microphone) live.microphone.muted = muted;
}

function render() {
  const call = live?.call;
  document.body.dataset.state = call?.state ?? (starting ? "connecting" : "closed");
  ui.state.textContent = STATES[document.body.dataset.state];
  ui.talk.textContent = call ? "End call" : "Start talking";
  ui.mute.disabled = !live?.microphone;
  ui.drop.disabled = !call;
  ui.transport.textContent = call?.state === "open" ? TRANSPORTS[call.transport] : "–";
  ui.dropHint.textContent = DROP_HINTS[call?.transport] ?? "It comes back in three seconds.";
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

// One button starts and ends a call, so the second half of a double click or tap must not undo the first.
ui.talk.addEventListener("click", (event) => {
  if (event.detail > 1 || ui.talk.getAttribute("aria-disabled") === "true") return;
  ui.talk.setAttribute("aria-disabled", true);
  setTimeout(() => ui.talk.removeAttribute("aria-disabled"), DOUBLE_CLICK_MS);
  if (live) live.call.hangUp({ final: true });
  else start();
});
ui.mute.addEventListener("click", () => mute(!isMuted()));
ui.drop.addEventListener("click", () => live.call.drop(DROP_MS));
ui.key.addEventListener("input", () => refreshIn(300));
ui.composer.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = ui.message.value.trim();
  if (!text) return;
  const line = transcript.addTyped(text);
  ui.message.value = "";
  if (!live) return start();
  settings.flush();
  live.conversation.say([line]);
});
for (const gesture of ["click", "keydown"]) addEventListener(gesture, wake);
addEventListener("online", () => refreshIn(0));
navigator.mediaDevices?.addEventListener("devicechange", openMicrophone);
// Not every browser can be asked about this permission.
navigator.permissions?.query({ name: "microphone" }).then(
  (permission) => (permission.onchange = () => permission.state === "granted" && openMicrophone()),
  () => {},
);

// The resume ticket is stored only between pages, so that a duplicated tab cannot take over the call.
addEventListener("pagehide", () => {
  if (!live?.call.ticket) return;
  settings.flush();
  const { call, microphone, opening } = live;
  const sound = { typedOnly: !microphone && !opening, muted: isMuted() };
  const saved = { ticket: call.ticket, resumes: call.resumes, transport: call.transport, settings: settings.values, ...sound };
  try {
    sessionStorage.setItem(SAVED, JSON.stringify({ ...saved, lines: transcript.lines }));
  } catch {
    const lines = [{ id: "cut", role: "notice", text: "The transcript was too long to keep. The call goes on." }];
    sessionStorage.setItem(SAVED, JSON.stringify({ ...saved, lines }));
  }
});
// Nothing is awaited between taking the ticket and having a call, so the next reload always finds one to store.
addEventListener("pageshow", () => {
  const saved = JSON.parse(sessionStorage.getItem(SAVED));
  sessionStorage.removeItem(SAVED);
  if (saved && !live) resume(saved);
  refresh();
});

ui.settings.open = matchMedia("(min-width: 52rem)").matches;
render();
animate();
