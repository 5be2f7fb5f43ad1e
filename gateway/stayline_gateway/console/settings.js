// The settings form. During a call an edit is sent as it is made, and the form says when the server has applied it.

const TYPING_PAUSE_MS = 250;
const MAX_BYTES = 250_000; // An update must fit a data channel's message.
const EVENT_ID = "settings";
const FIELDS = ["model", "voice", "turns", "instructions"];
const TURN_DETECTION = {
  short: { type: "server_vad" },
  long: { type: "server_vad", silence_duration_ms: 1200 },
  semantic: { type: "semantic_vad" },
};

export class Settings {
  #ui;
  #banner;
  #onAnswered;
  #models = [];
  #call = null;
  #edited = false;
  #timer = 0;
  #unanswered = 0;

  /** `onAnswered` should have the models offered again: a call accepts any voice that there was when it began. */
  constructor(ui, banner, onAnswered) {
    [this.#ui, this.#banner, this.#onAnswered] = [ui, banner, onAnswered];
    for (const field of [ui.model, ui.voice]) field.addEventListener("input", () => banner.clear("voice"));
    ui.model.addEventListener("input", () => this.#listVoices());
    for (const field of [ui.voice, ui.turns, ui.instructions]) field.addEventListener("input", () => this.#edit());
  }

  /** The form's values as plain data, which can be set again after a reload. */
  get values() {
    return Object.fromEntries(FIELDS.map((name) => [name, this.#ui[name].value]));
  }

  set values({ model = "", voice = "", turns = "short", instructions = "" }) {
    // The lists are not there yet, so each begins with its one choice.
    this.#ui.model.replaceChildren(new Option(model));
    this.#ui.voice.replaceChildren(new Option(voice || "Default", voice));
    [this.#ui.turns.value, this.#ui.instructions.value] = [turns, instructions];
  }

  /** Offer the entries of `/v1/models`. A call keeps its model, even while no worker has it. */
  offer(models) {
    if (this.#call && !models.some(({ id }) => id === this.#ui.model.value)) return;
    const { voice } = this.values;
    this.#models = models;
    fill(this.#ui.model, models.map(({ id }) => new Option(id)));
    this.#listVoices();
    if (voice === this.values.voice) return;
    this.#banner.show("voice", `The server no longer has the voice “${voice}”, so the default voice speaks.`);
    this.#edit();
  }

  /** The session that the form describes. Edits made after this are sent to the call that `follow` is given. */
  take() {
    this.#edited = false;
    const { voice, turns, instructions } = this.values;
    const audio = { input: { turn_detection: TURN_DETECTION[turns] }, output: { voice: voice || "default" } };
    return { type: "realtime", instructions, audio };
  }

  /** Apply edits to this call from now on, or to none. */
  follow(call) {
    [this.#call, this.#unanswered] = [call, 0];
    this.#ui.model.disabled = Boolean(call);
    this.#ui.applied.textContent = "";
    call?.addEventListener("event", ({ detail }) => this.#answered(detail));
    this.flush();
  }

  /** Send an edit now that is waiting for a pause in the typing. */
  flush() {
    clearTimeout(this.#timer);
    if (!this.#call || !this.#edited) return;
    const session = this.take();
    if (new Blob([JSON.stringify(session)]).size > MAX_BYTES) {
      this.#ui.applied.textContent = `Not applied: the instructions may have ${MAX_BYTES / 1000} kB.`;
      return;
    }
    this.#call.send({ type: "session.update", event_id: EVENT_ID, session });
    this.#unanswered++;
  }

  #edit() {
    this.#edited = true;
    if (this.#call) this.#ui.applied.textContent = "Applying…";
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), TYPING_PAUSE_MS);
  }

  #answered({ type, error }) {
    if (type === "input_audio_buffer.speech_started") this.flush();
    if (!this.#unanswered || (type !== "session.updated" && error?.event_id !== EVENT_ID)) return;
    if (--this.#unanswered || this.#edited) return;
    this.#ui.applied.textContent = error ? `Not applied: ${error.message}` : "Applied to this call.";
    this.#onAnswered();
  }

  #listVoices() {
    const voices = this.#models.find(({ id }) => id === this.#ui.model.value)?.voices ?? [];
    fill(this.#ui.voice, [new Option("Default", ""), ...voices.map((voice) => new Option(voice))]);
  }
}

/** Replace a list's options, and keep its choice if that is still on offer. */
export function fill(select, options) {
  // Replacing the options would close a list that is open.
  if (options.length === select.length && options.every((option, index) => option.isEqualNode(select.options[index]))) return;
  const chosen = select.value;
  select.replaceChildren(...options);
  if (options.some(({ value }) => value === chosen)) select.value = chosen;
}
