// The console's controls.

import { AgentPicker } from "./agent-picker.js";
import { ask, KeyError, RefusedError } from "./api.js";
import { Banner } from "./banner.js";
import { Caller, STATES } from "./caller.js";
import { onSingleClick } from "./dom.js";
import { Inspector } from "./inspector.js";
import { Keypad } from "./keypad.js";
import { Settings } from "./settings.js";
import { imageUrlOf } from "./stayline.js";
import { keepForNextPage } from "./tab-storage.js";
import { Transcript } from "./transcript.js";
import { VideoInput } from "./video.js";

const DROP_MS = 3000;
const RETRY_MS = 2000;
// A message, alone or with a picture, must fit a data channel's and the server's limit on a text.
const [MAX_MESSAGE_BYTES, MAX_CAPTION_BYTES] = [128_000, 30_000];
const SERVER = new URL(".", location.href);
const TRANSPORTS = { webrtc: "WebRTC", websocket: "WebSocket" };
const DROP_HINTS = {
  webrtc: "It comes back in three seconds, and the answer goes on. What you say meanwhile is lost.",
  websocket: "It comes back in three seconds. Keep talking: nothing is lost.",
};

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const apiKey = () => ui.key.value.trim();
const banner = new Banner(ui.alert);
const settings = new Settings(ui, banner, () => refreshIn(0));
const agents = new AgentPicker(ui, (path) => ask(path, apiKey()), failed);
const transcript = new Transcript(ui.transcript);
const transport = new URLSearchParams(location.search).get("transport") ?? "auto";
const caller = new Caller(SERVER, transport, { transcript, banner, keypad: new Keypad(ui.keypad) });
const video = new VideoInput(banner);
// The picture for the next message, as a data URL.
let attachedUrl = "";
// For a call to an agent: its `Inspector` once there is one, and what that had on the page before this.
let watch = null;
// While a call's client secret is asked for: a value that stands for this try.
let starting = null;
let isKeyAccepted = false;
let retryTimer = 0;

/** List the models and the agents, and start a call if a typed message is waiting for one. It is tried until it works. */
async function refresh() {
  try {
    const [models] = await Promise.all([ask("v1/models", apiKey()), agents.refresh()]);
    isKeyAccepted = true;
    inspect();
    if (!models.data.length) throw new Error("No worker is ready yet. It may still be fetching its models.");
    settings.offer(models.data);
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
  // A call that is under way needs neither the key nor the lists. Only its sideband needs the key.
  if (!caller.call) banner.show("server", error.message);
  if (!(error instanceof KeyError)) return refreshIn(RETRY_MS);
  const lacksSideband = Boolean(watch && !watch.inspector);
  if (lacksSideband) banner.show("sideband", "The call goes on. To see its tool calls again, give the API key under Settings.");
  [isKeyAccepted, ui.keyField.hidden, ui.settings.open] = [false, false, ui.settings.open || !caller.call || lacksSideband];
}

async function start() {
  if (caller.call || starting) return;
  const mine = (starting = Symbol());
  banner.clear("call");
  render();
  try {
    const agent = await agents.request();
    // Trade the API key for a client secret: a key may have characters that a subprotocol cannot.
    const request = agent ?? { session: { ...settings.take(), model: ui.model.value || null } };
    const secret = await ask("v1/realtime/client_secrets", apiKey(), request);
    if (starting !== mine) return;
    isKeyAccepted = true;
    caller.start(secret.value);
    follow(agent && {});
    sendTyped();
    caller.openMicrophone();
  } catch (error) {
    if (starting !== mine) return;
    ui.settings.open ||= error instanceof RefusedError;
    if (error instanceof RefusedError) refused(error);
    else failed(error);
  }
  starting = null;
  render();
}

function end() {
  starting = null;
  if (caller.call) return caller.call.hangUp({ final: true });
  transcript.giveUpUnsent();
  render();
}

/** The same request would be refused again. */
function refused(error) {
  banner.show("call", error.message);
  ui.message.value ||= transcript.unsent.map(({ text }) => text).join(" ");
  attachedUrl ||= transcript.unsent.flatMap(({ images }) => images)[0]?.url ?? "";
  transcript.giveUpUnsent();
}

function follow(newWatch) {
  watch = newWatch;
  banner.clear("server");
  settings.follow(watch ? null : caller.call);
  agents.isLocked = true;
  caller.call.addEventListener("state", inspect);
  // Another worker may have other voices.
  caller.call.addEventListener("route", () => refreshIn(0));
}

/** Join an agent's call over a sideband, as soon as its id and the key are there. */
function inspect() {
  const [mine, callId] = [watch, caller.call?.session?.id];
  if (!mine || mine.inspector || !callId || !isKeyAccepted) return;
  mine.inspector = new Inspector({ url: SERVER, apiKey: apiKey(), callId }, transcript, mine.saved);
  banner.clear("sideband");
  mine.inspector.addEventListener("change", () => {
    const { state, error, hasEnded } = mine.inspector;
    if (watch !== mine) return;
    if (state === "closed" && !hasEnded) {
      banner.show("sideband", `Tool calls are not shown just now. ${error.message}`);
      watch = { saved: { ...mine.inspector.saved, ticket: null } };
      refreshIn(RETRY_MS);
    }
    sendTyped();
    render();
  });
}

/** In a new call to an agent, messages wait for the sideband, which would otherwise miss a read-back's values. */
function sendTyped() {
  const isJoining = watch && !watch.saved && (watch.inspector?.state ?? "connecting") === "connecting";
  if (!isJoining) caller.sendTyped();
}

function ended({ detail: call }) {
  // The sideband is still to get the call's last events, and closes by itself if the call has ended for good.
  setTimeout((inspector) => inspector?.close(), RETRY_MS, watch?.inspector);
  [watch, agents.isLocked] = [null, false];
  settings.follow(null);
  banner.clear("sideband");
  if (call.error) banner.show("call", call.error.message);
  // Messages wait for the next try only if this call failed to open, and another may not.
  if (call.error && !call.session && transcript.unsent.length) return mayPass(call.error) ? refreshIn(RETRY_MS) : refused(call.error);
  transcript.giveUpUnsent();
  video.close();
}

function mayPass({ code, type }) {
  return code === "connection_lost" || (["server_error", "rate_limit_error"].includes(type) && code !== "webrtc_unsupported");
}

async function attach(file) {
  banner.clear("picture");
  try {
    attachedUrl = await imageUrlOf(file);
  } catch {
    banner.show("picture", `This browser cannot read ${file.name} as a picture.`);
  }
  render();
  ui.message.focus();
}

function render() {
  const { call, microphone, muted } = caller;
  document.body.dataset.state = call?.state ?? (starting ? "connecting" : "closed");
  ui.state.textContent = STATES[document.body.dataset.state];
  ui.talk.textContent = call || starting ? "End call" : "Start talking";
  Object.assign(ui.mute, { disabled: !microphone, ariaPressed: muted });
  for (const source of ["camera", "screen"]) ui[source].ariaPressed = video.source === source;
  ui.attached.hidden = !attachedUrl;
  if (attachedUrl && ui.attachedImage.src !== attachedUrl) ui.attachedImage.src = attachedUrl;
  ui.asleep.hidden = !caller.isAsleep;
  ui.drop.disabled = !call;
  ui.inside.hidden = !watch?.inspector?.agent;
  ui.callAgent.textContent = watch?.inspector?.agent ?? "";
  ui.callState.textContent = Object.keys(watch?.inspector?.callState ?? {}).join(", ") || "empty";
  ui.transport.textContent = call?.state === "open" ? TRANSPORTS[call.transport] : "–";
  ui.dropHint.textContent = DROP_HINTS[call?.transport] ?? "It comes back in three seconds.";
  ui.gateway.textContent = (call?.state === "open" && call.gateway) || "–";
  ui.worker.textContent = call?.worker || "–";
  ui.resumes.textContent = call?.resumes ?? "–";
}

function animate() {
  ui.heard.value = caller.microphone?.level ?? 0;
  ui.spoken.value = caller.speaker?.level ?? 0;
  requestAnimationFrame(animate);
}

caller.addEventListener("change", render);
caller.addEventListener("end", ended);
caller.addEventListener("blind", ({ detail }) => video.close(detail));
video.addEventListener("change", () => {
  Object.assign(ui.preview, { srcObject: video.stream, hidden: !video.stream });
  caller.video = video.stream;
  render();
});
for (const source of ["camera", "screen"]) ui[source].addEventListener("click", () => (video.source === source ? video.close() : video.open(source)));
ui.screen.hidden = !VideoInput.canShareScreen;
ui.attach.addEventListener("click", () => ui.file.click());
ui.file.addEventListener("change", () => {
  if (ui.file.files.length) attach(ui.file.files[0]);
  ui.file.value = ""; // Or the same file could not be chosen again.
});
ui.message.addEventListener("paste", ({ clipboardData }) => {
  // A copied range of a spreadsheet is a picture as well as a text.
  if (clipboardData.files.length && !clipboardData.getData("text")) attach(clipboardData.files[0]);
});
ui.detach.addEventListener("click", () => ((attachedUrl = ""), render(), ui.message.focus()));
onSingleClick(ui.talk, () => (caller.call || starting ? end() : start()));
// On a narrow screen, the settings open below what is in view.
ui.settings.firstElementChild.addEventListener("click", () => requestAnimationFrame(() => ui.settings.scrollIntoView({ block: "nearest" })));
ui.mute.addEventListener("click", () => (caller.muted = !caller.muted));
ui.drop.addEventListener("click", () => caller.call.drop(DROP_MS));
ui.key.addEventListener("input", () => ((isKeyAccepted = false), refreshIn(300)));
ui.message.addEventListener("input", () => banner.clear("message"));
ui.composer.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = ui.message.value.trim();
  if (!text && !attachedUrl) return;
  const [bytes, maxBytes] = [new Blob([JSON.stringify(text)]).size, attachedUrl ? MAX_CAPTION_BYTES : MAX_MESSAGE_BYTES];
  if (bytes > maxBytes) {
    const what = attachedUrl ? "to go with a picture" : "to send";
    return banner.show("message", `That text is too long ${what}: it has ${Math.ceil(bytes / 1000)} kB, and may have ${maxBytes / 1000} kB.`);
  }
  transcript.addTyped(text, attachedUrl);
  ui.message.value = attachedUrl = "";
  for (const cause of ["picture", "message"]) banner.clear(cause);
  render();
  if (!caller.call) return start();
  settings.flush();
  sendTyped();
});
// An agent may have been pushed while another window had the focus.
for (const type of ["online", "focus", "pageshow"]) addEventListener(type, () => refreshIn(0));

keepForNextPage("stayline-form", {
  save() {
    // A call that goes on carries its own lines over.
    const unsent = caller.call?.ticket ? [] : transcript.unsent.map((line) => ({ ...line, isQueued: false }));
    const form = { settings: settings.values, agent: agents.values, message: ui.message.value };
    return [{ ...form, attachedUrl, unsent }, form];
  },
  restore(saved) {
    [settings.values, agents.values, ui.message.value] = [saved.settings, saved.agent, saved.message];
    attachedUrl = saved.attachedUrl ?? "";
    if (saved.unsent?.length) transcript.replace(saved.unsent);
  },
});
caller.outlastPage("stayline-call", {
  save() {
    settings.flush();
    return { video: video.source, watch: watch && { saved: watch.inspector?.saved ?? watch.saved ?? {} } };
  },
  onResume(saved) {
    follow(saved.watch);
    if (saved.video === "camera") video.open("camera");
    if (saved.video === "screen") banner.show("video", "The reload has ended the sharing of your screen. Press Screen to share it again.");
  },
});
ui.settings.open = matchMedia("(min-width: 52rem)").matches;
render();
animate();
