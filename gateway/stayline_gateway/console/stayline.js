// A call to a Stayline server that outlives its sockets. It depends on nothing, so any page can import it.
// See docs/console.md.

const SILENCE_MS = 4000; // A gateway acknowledges twice a second.
const GREETING_MS = 10_000;
const MAX_DELAY_MS = 2000;
const MAX_UNCONFIRMED_CHARS = 12 << 20;
const AUDIO = "input_audio_buffer.append";

export const SAMPLE_RATE = 24_000;

export class Call extends EventTarget {
  /** "connecting", "open", "resuming" or "closed". */
  state = "connecting";
  /** Why it has closed, as {code, message}. Null after `hangUp`. */
  error = null;
  session = null;
  gateway = "";
  worker = "";
  resumes = 0;

  #url;
  #protocols;
  #resumeTimeoutMs;
  #socket = null;
  #timer = 0;
  #token;
  #lastSeq;
  // The events that the server has not stored yet, as JSON, and the number of the last that it has.
  #outbox = [];
  #outboxChars = 0;
  #confirmed = 0;
  // What the ticket's page could not confirm, as pairs of a number and JSON. What it never sent has no number.
  #inherited;
  #attempts = 0;
  #lostAt = Date.now();

  constructor({ url = location.origin, apiKey = "", model = "", ticket = null, resumeTimeoutMs = 300_000, callId = "", audio = false } = {}) {
    super();
    this.#url = new URL(url);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#url.pathname = this.#url.pathname.replace(/(\/v1(\/realtime)?)?\/*$/, "/v1/realtime");
    this.#url.searchParams.set("input_acks", "1");
    if (model) this.#url.searchParams.set("model", model);
    if (callId) this.#url.searchParams.set("call_id", callId);
    if (audio) this.#url.searchParams.set("audio", "1");
    const encoded = apiKey.replace(/[^\w.-]/g, (char) => `%${char.charCodeAt(0).toString(16)}`);
    const offer = `${encoded === apiKey ? "openai-insecure" : "stayline"}-api-key.${encoded}`;
    this.#protocols = apiKey ? ["realtime", offer] : ["realtime"];
    this.#resumeTimeoutMs = resumeTimeoutMs;
    this.#token = ticket?.token;
    this.#lastSeq = ticket?.lastSeq ?? 0;
    this.#inherited = ticket?.unconfirmed ?? [];
    this.#dial();
  }

  /** What another `Call` needs to go on with this one, as after a reload. Keep it as you would a password. */
  get ticket() {
    if (!this.#token || this.state === "closed") return null;
    const numberAt = (index) => (this.state === "connecting" ? null : this.#confirmed + index + 1);
    // Audio is left out: it would not fit in a page's storage.
    const own = this.#outbox.map((json, index) => [numberAt(index), json]).filter(([, json]) => !json.includes(`"type":"${AUDIO}"`));
    return { token: this.#token, lastSeq: this.#lastSeq, unconfirmed: [...this.#inherited, ...own] };
  }

  /** The server gets the event exactly once, whatever happens to the socket. */
  send(event) {
    if (this.state === "closed") throw new Error("The call is over.");
    const json = JSON.stringify(event);
    if (this.#outboxChars + json.length > MAX_UNCONFIRMED_CHARS) throw new Error("Too much is waiting to be sent.");
    this.#outbox.push(json);
    this.#outboxChars += json.length;
    if (this.state === "open") this.#write(this.#outbox.length - 1);
  }

  /** Append an Int16Array of mono samples at `SAMPLE_RATE`. */
  sendAudio(samples) {
    const bytes = new Uint8Array(samples.buffer, samples.byteOffset, samples.byteLength);
    const audio = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    this.send({ type: AUDIO, audio });
  }

  /** Lose the socket for a while, as a phone in a tunnel does. */
  drop(durationMs = 0) {
    if (this.state === "open") this.#retry(durationMs);
  }

  /** With `final`, the call cannot be resumed, so its record and its webhook need not wait for that. */
  hangUp({ final = false } = {}) {
    if (final && this.state === "open") this.send({ type: "session.close" });
    this.#close(null);
  }

  #dial() {
    const url = new URL(this.#url);
    // A caller's token goes in the first message, where no proxy logs it. A sideband's is nothing without the key.
    const sendsToken = this.#token && !url.searchParams.has("call_id");
    if (sendsToken) url.searchParams.set("resume", "1");
    else if (this.#token) url.search += `&resume_token=${this.#token}&last_seq=${this.#lastSeq}`;
    const socket = (this.#socket = new WebSocket(url, sendsToken ? ["realtime"] : this.#protocols));
    let lastError = null;
    socket.onopen = () => {
      if (!sendsToken) return;
      const resume = { resume_token: this.#token, last_received_server_event_seq: this.#lastSeq };
      socket.send(JSON.stringify({ type: "session.resume", ...resume }));
    };
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      lastError = event.type === "error" ? event.error : null;
      this.#expectWithin(SILENCE_MS);
      // An error without a number is about this socket, which is about to close.
      if (!lastError || event.server_event_seq || event.end_reason) this.#receive(event);
      if (event.end_reason || lastError?.code === "call_hung_up") this.#close(lastError);
      else if (event.type === "session.closed") this.#close(null);
    };
    socket.onclose = ({ code }) => this.#lost(code, lastError);
    this.#expectWithin(GREETING_MS);
  }

  #expectWithin(waitMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#lost(1006, null), waitMs);
  }

  #receive(event) {
    if (event.type === "session.input_ack") {
      this.#confirm(event.last_received_client_event_seq);
      if (event.gateway !== this.gateway || event.worker !== this.worker) {
        ({ gateway: this.gateway, worker: this.worker } = event);
        this.dispatchEvent(new Event("route"));
      }
      return;
    }
    this.#lastSeq = event.server_event_seq ?? event.gap?.last_seq ?? this.#lastSeq;
    this.session = event.session ?? this.session;
    if (event.resume_token) {
      this.#token = event.resume_token;
      this.resumes += event.type === "session.resumed";
      this.#attempts = 0;
      if (this.state === "connecting") this.#takeOver(event.last_received_client_event_seq ?? 0);
      this.#confirm(event.last_received_client_event_seq ?? 0);
      this.#outbox.forEach((_, index) => this.#write(index));
      this.#enter("open");
    }
    this.dispatchEvent(new CustomEvent("event", { detail: event }));
  }

  /** Count on from the server's number, beginning with the inherited events that never reached it. */
  #takeOver(confirmed) {
    const missed = this.#inherited.filter(([number]) => number === null || number > confirmed).map(([, json]) => json);
    this.#outbox.unshift(...missed);
    this.#outboxChars += missed.join("").length;
    [this.#confirmed, this.#inherited] = [confirmed, []];
  }

  #confirm(number) {
    for (const json of this.#outbox.splice(0, Math.max(number - this.#confirmed, 0))) this.#outboxChars -= json.length;
    this.#confirmed = number;
  }

  #write(index) {
    this.#socket.send(`{"client_event_seq":${this.#confirmed + index + 1},${this.#outbox[index].slice(1)}`);
  }

  #lost(code, error) {
    const waitedMs = this.state === "open" ? 0 : Date.now() - this.#lostAt;
    if (!this.#token || code >= 4000 || code === 1009 || waitedMs > this.#resumeTimeoutMs) {
      this.#close(error ?? { code: "connection_lost", message: "The server cannot be reached, or refuses this page." });
    } else {
      // The first try is at once. After that, clients that were cut off together spread out.
      this.#retry(Math.min(100 * (2 ** this.#attempts++ - 1), MAX_DELAY_MS) * (0.5 + Math.random() / 2));
    }
  }

  #retry(delayMs) {
    this.#abandon(4000); // A close with 1000 would be a hang-up.
    this.#timer = setTimeout(() => this.#dial(), delayMs);
    if (this.state === "open") {
      this.#lostAt = Date.now();
      this.#enter("resuming");
    }
  }

  #close(error) {
    if (this.state === "closed") return;
    this.#abandon(1000);
    this.error = error;
    this.#enter("closed");
  }

  #abandon(code) {
    clearTimeout(this.#timer);
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(code);
  }

  #enter(state) {
    this.state = state;
    this.dispatchEvent(new Event("state"));
  }
}

/** The samples of an audio delta. */
export function samplesOf(base64) {
  return new Int16Array(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0)).buffer);
}
