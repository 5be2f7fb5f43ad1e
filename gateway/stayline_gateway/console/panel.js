// The widget: a button, and a panel in which a visitor calls an agent that is open to the public.

import { Banner } from "./banner.js";
import { Caller, STATES } from "./caller.js";
import { create, onSingleClick } from "./dom.js";
import { Keypad } from "./keypad.js";
import { keepForNextPage } from "./tab-storage.js";
import { Transcript } from "./transcript.js";

const TAG = "stayline-widget";
const MAX_MESSAGE_CHARS = 4000;
// A visitor who comes back from another site later than this does not expect the microphone to be on.
const MAX_AWAY_MS = 60_000;
const BUSY = "All lines are busy. Please try again in a moment.";
const UNAVAILABLE = "The assistant is not available just now. Please try again later.";
// For the errors whose own messages are written for developers.
const EXPLANATIONS = {
  resource_exhausted: BUSY,
  too_many_sessions: BUSY,
  gateway_full: BUSY,
  connection_lost: "The assistant cannot be reached. Check your connection, and try again.",
  session_resume_expired: "The call was cut off for too long, and has ended.",
  session_replaced: "The call has moved to another tab.",
  session_idle: "The call has ended, since nothing was said for a long time.",
};

/** The arguments are the `data-` attributes of the widget's tag. */
export async function mount({ agent, label = "Talk to us", transport = "auto" }) {
  if (!agent) throw new Error('The Stayline widget needs data-agent="NAME" on its <script> tag.');
  if (document.readyState === "loading") await new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  // A page that swaps its content without a reload may run the tag again.
  if (document.querySelector(TAG)) return;
  const root = document.body.appendChild(create(TAG)).attachShadow({ mode: "open" });
  const styles = root.appendChild(create("link", { rel: "stylesheet", href: new URL("widget.css", import.meta.url) }));
  await new Promise((resolve, reject) => {
    styles.onload = resolve;
    styles.onerror = () => reject(new Error(`The Stayline widget cannot load ${styles.href}: see this page's style-src.`));
  });
  root.append(layOut(label));
  new Panel(root, { agent, label, transport });
}

function layOut(label) {
  const header = create("header", {}, create("div", {}, create("h2", {}, label), create("p", { id: "state", role: "status" })));
  header.append(create("button", { id: "hide" }, "Hide"));
  const message = { id: "message", ariaLabel: "Message", placeholder: "Type a message", autocomplete: "off", maxLength: MAX_MESSAGE_CHARS };
  const panel = create(
    "section",
    { id: "panel", className: "card", role: "dialog", ariaLabel: label, hidden: true },
    header,
    create("p", { id: "alert", className: "banner", role: "alert" }),
    create("p", { id: "asleep", className: "banner" }, "Tap or press a key to turn the sound back on."),
    create("ol", { id: "transcript", ariaLabel: "Conversation", ariaLive: "polite", tabIndex: 0 }),
    create("p", { className: "empty" }, "You will be talking to an AI assistant.", create("br"), "Start a call, or type."),
    create("div", { id: "keypad" }),
    create("form", { id: "composer" }, create("input", message), create("button", {}, "Send")),
    create("div", { className: "controls" }, create("button", { id: "mute" }), create("button", { id: "talk", className: "primary" })),
  );
  return create("div", { id: "widget", lang: "en", dir: "ltr" }, create("button", { id: "launcher", className: "primary", ariaHasPopup: "dialog" }), panel);
}

class Panel {
  #ui;
  #label;
  #banner;
  #transcript;
  #caller;
  #hasEnded = false;

  constructor(root, { agent, label, transport }) {
    const ui = (this.#ui = Object.fromEntries([...root.querySelectorAll("[id]")].map((element) => [element.id, element])));
    [this.#label, this.#banner] = [label, new Banner(ui.alert)];
    this.#transcript = new Transcript(ui.transcript, { showsLatency: false });
    const url = new URL(`../public/${agent.trim().split("/").map(encodeURIComponent).join("/")}`, import.meta.url);
    const keypad = new Keypad(ui.keypad, () => this.#show(true));
    const caller = (this.#caller = new Caller(url, transport, { transcript: this.#transcript, keypad, banner: this.#banner }));
    caller.addEventListener("change", () => this.#render());
    caller.addEventListener("end", ({ detail }) => this.#ended(detail));

    ui.launcher.addEventListener("click", () => (this.#show(true), (caller.call ? ui.transcript : ui.talk).focus()));
    ui.hide.addEventListener("click", () => this.#hide());
    ui.panel.addEventListener("keydown", ({ key }) => key === "Escape" && this.#hide(), { capture: true });
    // What is typed here must not set off the page's keyboard shortcuts.
    for (const type of ["keydown", "keypress", "keyup"]) ui.panel.addEventListener(type, (event) => event.stopPropagation());
    onSingleClick(ui.talk, () => (caller.call ? caller.call.hangUp({ final: true }) : (this.#start(), caller.openMicrophone())));
    ui.mute.addEventListener("click", () => (caller.microphone ? (caller.muted = !caller.muted) : caller.openMicrophone()));
    ui.composer.addEventListener("submit", (event) => (event.preventDefault(), this.#send()));
    for (const type of ["resize", "scroll"]) window.visualViewport?.addEventListener(type, () => this.#fitToKeyboard());

    keepForNextPage(`stayline-widget-draft ${url}`, { save: () => this.#draft(), restore: (text) => (ui.message.value = text) });
    const save = () => ({ isShown: !ui.panel.hidden });
    caller.outlastPage(`stayline-widget ${url}`, { save, onResume: ({ isShown }) => isShown && this.#show(true), maxAgeMs: MAX_AWAY_MS });
    this.#render();
  }

  /** What was typed and is in no call that can go on. */
  #draft() {
    const unsent = this.#caller.call?.ticket ? [] : this.#transcript.unsent.map(({ text }) => text);
    const text = [...unsent, this.#ui.message.value].join(" ").trim();
    return text ? [text] : [];
  }

  #start() {
    this.#banner.clear("call");
    this.#caller.start();
  }

  /** A call that begins with a typed message does not ask for the microphone. */
  #send() {
    const text = this.#ui.message.value.trim();
    if (!text) return;
    this.#ui.message.value = "";
    this.#transcript.addTyped(text);
    if (!this.#caller.call) this.#start();
    this.#caller.sendTyped();
  }

  #ended({ error, session }) {
    this.#hasEnded = Boolean(session);
    // What could not be sent goes back into the box, for the next try.
    this.#ui.message.value ||= this.#transcript.unsent.map(({ text }) => text).join(" ");
    this.#transcript.giveUpUnsent();
    if (!error || error.code === "call_hung_up") return;
    this.#banner.show("call", EXPLANATIONS[error.code] ?? (error.type === "server_error" ? UNAVAILABLE : error.message));
    this.#show(true);
  }

  #show(isShown) {
    [this.#ui.panel.hidden, this.#ui.launcher.hidden] = [!isShown, isShown];
  }

  /** A call goes on, and the button says so. */
  #hide() {
    this.#show(false);
    this.#ui.launcher.focus();
  }

  #fitToKeyboard() {
    const { height, offsetTop, scale } = visualViewport;
    // Someone who has zoomed in wants the panel larger, and not fitted.
    for (const [name, px] of Object.entries({ "--height": height, "--top": offsetTop })) {
      this.#ui.panel.style.setProperty(name, scale > 1 ? "" : `${px}px`);
    }
  }

  #render() {
    const [ui, { call, microphone, muted, isAsleep }] = [this.#ui, this.#caller];
    const state = (ui.widget.dataset.state = call?.state ?? "closed");
    const status = !call && this.#hasEnded ? "Call ended" : STATES[state];
    // A screen reader says the text again whenever it is set.
    if (ui.state.textContent !== status) ui.state.textContent = status;
    ui.launcher.textContent = call ? "Back to your call" : this.#label;
    ui.talk.textContent = call ? "End call" : "Start call";
    Object.assign(ui.mute, { hidden: !call, textContent: microphone ? "Mute" : "Use microphone", ariaPressed: microphone && muted });
    ui.asleep.hidden = !isAsleep;
  }
}
