// The caller's side of one call after another: the connection, the microphone and the speaker, and what a reload needs.
// The console and the widget each put their own controls around one of these.

import { Microphone, Speaker } from "./audio.js";
import { Conversation } from "./conversation.js";
import { Call } from "./stayline.js";
import { keepForNextPage } from "./tab-storage.js";

const PROMPT_MS = 500; // A microphone that is already allowed opens sooner.
const NO_MICROPHONE = {
  NotAllowedError: "The microphone is blocked. Allow it for this site, by the icon beside the address.",
  NotFoundError: "No microphone was found. Plug one in.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
  InsecureError: "A browser gives the microphone only to a page on HTTPS or on localhost.",
};
const TRANSCRIPT_CUT = { id: "cut", role: "notice", text: "The transcript was too long to keep. The call goes on." };

export const STATES = { connecting: "Connecting…", open: "Connected", resuming: "Connection lost. Resuming…", closed: "No call" };

/**
 * Its events are `change`, after which the controls should be drawn again; `end`, with the `Call` in `detail`; and
 * `blind`, with the server's message, when the call's model cannot see the `video`.
 */
export class Caller extends EventTarget {
  #url;
  #transport;
  #views;
  // The call that is under way, with its conversation, speaker and microphone.
  #live = null;
  #video = null;

  /** The `views` are a `transcript`, a `keypad` and a `banner`. */
  constructor(url, transport, views) {
    super();
    [this.#url, this.#transport, this.#views] = [url, transport, views];
    for (const gesture of ["click", "keydown"]) addEventListener(gesture, () => this.#wake(), { capture: true });
    const tryAgain = () => this.#live?.wantsMicrophone && this.openMicrophone();
    navigator.mediaDevices?.addEventListener("devicechange", tryAgain);
    // Not every browser can be asked about this permission.
    navigator.permissions?.query({ name: "microphone" }).then(
      (permission) => (permission.onchange = () => permission.state === "granted" && tryAgain()),
      () => {},
    );
  }

  get call() {
    return this.#live?.call ?? null;
  }

  get microphone() {
    return this.#live?.microphone ?? null;
  }

  get speaker() {
    return this.#live?.speaker ?? null;
  }

  /** The MediaStream of a camera or a screen, or null, for this call and later ones. */
  set video(stream) {
    this.#video = stream;
    if (this.call) this.call.video = stream;
    if (stream && this.#live?.whyBlind) this.#noteBlind(this.#live.whyBlind);
  }

  /** Whether the browser keeps the call silent until the next click or key. */
  get isAsleep() {
    return this.call?.state === "open" && this.speaker.context.state === "suspended";
  }

  get muted() {
    return this.#live?.muted ?? false;
  }

  set muted(muted) {
    this.#live.muted = muted;
    if (this.microphone) this.microphone.muted = muted;
    this.#changed();
  }

  /** Open a call. Of the transcript, only the typed lines that wait are kept, for `sendTyped`. */
  start(apiKey = "") {
    const { transcript } = this.#views;
    transcript.replace(transcript.unsent.map((line) => ({ ...line, isQueued: false })));
    this.#join({ apiKey, transport: this.#transport });
  }

  /** Give the call the typed lines that it does not have yet. */
  sendTyped() {
    const { transcript } = this.#views;
    const lines = transcript.unsent.filter(({ isQueued }) => !isQueued);
    if (!this.#live || !lines.length) return;
    this.#live.conversation.say(lines);
    for (const { id } of lines) transcript.set(id, { isQueued: true });
  }

  /** The call does not wait for this: the browser's question may never be answered. */
  async openMicrophone() {
    const [mine, { banner }] = [this.#live, this.#views];
    if (!mine || mine.microphone || mine.isOpening) return;
    mine.isOpening = mine.wantsMicrophone = true;
    const tell = (text) => this.#live === mine && banner.show("microphone", `${text} You can still type.`);
    const prompt = setTimeout(tell, PROMPT_MS, "Waiting for the microphone: your browser is asking whether to allow it.");
    const gone = () => {
      mine.microphone?.close();
      mine.microphone = mine.call.microphone = null;
      tell("The microphone has gone.");
      this.#changed();
    };
    try {
      mine.microphone = await Microphone.open((samples) => this.#sendAudio(samples), gone);
      if (this.#live !== mine) return mine.microphone.close();
      mine.microphone.muted = mine.muted;
      mine.call.microphone = mine.microphone.stream;
      // A page that has the microphone may play sound without a click, as it must after a reload.
      this.#wake();
      banner.clear("microphone");
    } catch (error) {
      tell(NO_MICROPHONE[error.name] ?? `The microphone failed: ${error.message}`);
    } finally {
      clearTimeout(prompt);
      mine.isOpening = false;
      this.#changed();
    }
  }

  /**
   * Carry a call over to the tab's next page, under `name`, and take up one that is there now. `save` gives the owner's
   * own data, and `onResume` gets that back. A call that was left over `maxAgeMs` ago is ended.
   */
  outlastPage(name, { save, onResume, maxAgeMs = Infinity }) {
    // Only a page of this origin can take the call up. A browser that has these says whether the next page is one.
    const canTell = "onpageswap" in window && "navigation" in window;
    let isLeaving = canTell;
    addEventListener("pageswap", ({ activation }) => (isLeaving = canTell && !activation));
    addEventListener("pageshow", () => (isLeaving = canTell));
    keepForNextPage(name, {
      save: ({ persisted }) => {
        // Without a connection, the next page may be the browser's own error page, and the one after that ours again.
        if (!this.call?.ticket || (isLeaving && this.call.state === "open")) {
          this.call?.hangUp({ final: true, isLeaving: true });
          return [];
        }
        const saved = { own: save(), ...this.#describe() };
        // A page that the browser keeps for its Back button must not come back with a connection of its own.
        if (persisted) this.call.hangUp();
        return [saved, { ...saved, lines: [TRANSCRIPT_CUT] }];
      },
      // Nothing is awaited between taking the ticket and having a call, so the next reload always finds one to store.
      restore: (saved) => {
        if (this.#live) return;
        if (Date.now() - saved.at > maxAgeMs) return new Call({ url: this.#url, ticket: saved.ticket }).hangUp({ final: true });
        this.#resume(saved);
        onResume(saved.own);
        this.#changed();
      },
    });
  }

  #describe() {
    const { call, conversation, wantsMicrophone, muted, whyBlind } = this.#live;
    const { transcript, keypad } = this.#views;
    const connection = { ...conversation.saved, resumes: call.resumes, transport: call.transport, at: Date.now() };
    return { ...connection, typedOnly: !wantsMicrophone, muted, whyBlind, lines: transcript.lines, entry: keypad.entry };
  }

  #resume(saved) {
    this.#views.transcript.replace(saved.lines);
    // A call that has fallen back does not wait for UDP again.
    const transport = saved.transport === "webrtc" ? this.#transport : "websocket";
    this.#join({ ticket: saved.ticket, transport }, saved);
    [this.call.resumes, this.#live.muted, this.#live.whyBlind] = [saved.resumes, saved.muted, saved.whyBlind];
    if (saved.entry) this.#live.conversation.askForKeys(saved.entry);
    if (!saved.typedOnly) this.openMicrophone();
    this.sendTyped();
  }

  #join(options, saved = null) {
    const [call, speaker] = [new Call({ url: this.#url, video: this.#video, ...options }), new Speaker()];
    const conversation = new Conversation(call, speaker, this.#views, (message) => this.#noteBlind(message), saved);
    this.#live = { call, speaker, conversation, microphone: null, wantsMicrophone: false, isOpening: false, muted: false };
    speaker.context.addEventListener("statechange", () => this.#changed());
    call.addEventListener("route", () => this.#changed());
    call.addEventListener("state", () => {
      if (call.state === "open") this.#views.banner.clear("call");
      if (call.state === "open" && call.transport === "webrtc") speaker.watch(call.speaker.srcObject);
      if (call.state === "closed") this.#end();
      this.#changed();
    });
    this.#changed();
  }

  /** The server says so only once in a call. */
  #noteBlind(message) {
    this.#live.whyBlind = message;
    this.dispatchEvent(new CustomEvent("blind", { detail: message }));
  }

  #sendAudio(samples) {
    try {
      if (this.call?.transport === "websocket") this.call.sendAudio(samples);
      this.#views.banner.clear("backlog");
    } catch (error) {
      this.#views.banner.show("backlog", `${error.message} What you say now is lost.`);
    }
  }

  #wake() {
    for (const device of [this.speaker, this.microphone]) device?.context.resume().catch(() => {}); // The call may end first.
    this.call?.speaker?.play().catch(() => {}); // `isAsleep` says that it is still silent.
  }

  #end() {
    const { call, speaker, microphone } = this.#live;
    this.#live = null;
    speaker.close();
    microphone?.close();
    this.#views.keypad.close();
    for (const cause of ["microphone", "backlog", "call"]) this.#views.banner.clear(cause);
    this.dispatchEvent(new CustomEvent("end", { detail: call }));
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
