// Acts on a call's events: plays its speech, stops that on an interruption, and keeps the transcript and the keypad.

import { explain } from "./explanations.js";
import { Speech } from "./speech.js";
import { isSpoken, lineOf } from "./transcript.js";

// The ids of our own events, by which their refusals are known.
const [INTERRUPT, ANSWER, RETRIEVE] = ["interrupt", "answer", "retrieve"];
// A call holds only its latest images.
const MAX_RETRIEVED = 8;
// Where the server has a holding phrase, that comes sooner.
const SLOW_MS = 4000;
const ENDS_WAIT = /^(response\.(done|.*\.delta)|input_audio_buffer\.speech_started)$/;

export class Conversation {
  #call;
  #speech;
  #transcript;
  #keypad;
  #banner;
  #slowTimer = 0;
  #onBlind;
  #turnEndedAt = null;
  #responding;
  // The number of the last event that an earlier page has had. Up to there, events come again only for their audio.
  #seenSeq;
  // The item that was played to its end, and was truncated there only to tell the server so.
  #wholeId = null;
  // The positions that the server was told when the speech was last paused.
  #pausedAt = [];
  // A typed message came during a response that could not be stopped, such as a greeting.
  #isAnswerOwed = false;
  // Over WebRTC the server plays the speech out, and says when it does.
  #serverPlays;

  /** `onBlind` gets the server's message if the model cannot see the video. `saved` is that of an earlier page. */
  constructor(call, speaker, { transcript, keypad, banner }, onBlind, saved = null) {
    this.#onBlind = onBlind;
    this.#call = call;
    this.#speech = new Speech(speaker, saved?.speech);
    [this.#seenSeq, this.#wholeId] = [saved?.seenSeq ?? 0, saved?.wholeId];
    this.#transcript = transcript;
    this.#keypad = keypad;
    this.#banner = banner;
    // A call that is resumed after a reload may be in mid-reply.
    this.#responding = this.#serverPlays = Boolean(call.ticket);
    if (this.#awaitsTyped) this.#speech.pause();
    call.addEventListener("event", ({ detail }) => this.#receive(detail));
    call.addEventListener("state", () => call.state === "open" || this.#setWaiting(false));
  }

  /** What the next page needs. Its `ticket` goes back to the first audio that has not been played. */
  get saved() {
    const { ticket } = this.#call;
    const [speech, seenSeq] = [this.#speech.saved, Math.max(ticket.lastSeq, this.#seenSeq)];
    const lastSeq = Math.min(ticket.lastSeq, (speech.deltas[0]?.seq ?? Infinity) - 1);
    return { ticket: { ...ticket, lastSeq }, speech, seenSeq, wholeId: this.#wholeId };
  }

  /** Send lines that the user has typed, and ask for one answer to them all. */
  say(lines) {
    // The speech stops here, however late the server hears of it. If it must be heard to the end, it goes on once the
    // server has answered.
    this.#speech.pause();
    const { positions } = this.#speech;
    if (this.#responding) this.#call.send({ type: "response.cancel", event_id: INTERRUPT });
    if (this.#serverPlays && this.#call.transport === "webrtc") this.#call.send({ type: "output_audio_buffer.clear", event_id: INTERRUPT });
    this.#truncate((this.#pausedAt = positions));
    for (const { id, text, images = [] } of lines) {
      const content = [...images.map(({ url }) => ({ type: "input_image", image_url: url })), ...(text ? [{ type: "input_text", text }] : [])];
      this.#call.send({ type: "conversation.item.create", event_id: id, item: { id, type: "message", role: "user", content } });
    }
    this.#askForAnswer();
    this.#turnEndedAt = performance.now();
  }

  askForKeys(entry) {
    this.#keypad.open(entry, (key) => this.#call.send({ type: "input_audio_buffer.dtmf", key }));
  }

  /** An item names its images, and only a retrieved one has the pictures. */
  #retrieveImages(lines) {
    for (const { id } of lines.filter(({ id }) => this.#transcript.lacksImage(id)).slice(-MAX_RETRIEVED)) {
      this.#call.send({ type: "conversation.item.retrieve", event_id: RETRIEVE, item_id: id });
    }
  }

  #askForAnswer() {
    this.#call.send({ type: "response.create", event_id: ANSWER });
    [this.#responding, this.#isAnswerOwed] = [true, false];
  }

  /** Whether the server has yet to answer a typed line that the call has. */
  get #awaitsTyped() {
    return this.#transcript.unsent.some(({ isQueued }) => isQueued);
  }

  /** Stop the speech for good, and return where. */
  #silence(positions = this.#speech.positions) {
    for (const { itemId, isCut } of positions) {
      this.#speech.silence(itemId);
      if (isCut) this.#transcript.set(itemId, { role: "assistant", interrupted: true });
    }
    return positions;
  }

  /** The server is told how much was played, so that the model knows what the caller has heard. */
  #truncate(positions) {
    for (const { itemId, playedMs, isCut } of positions) {
      if (!isCut) this.#wholeId = itemId;
      if (playedMs === null) this.#call.send({ type: "output_audio_buffer.clear", event_id: INTERRUPT });
      else this.#call.send({ type: "conversation.item.truncate", event_id: INTERRUPT, item_id: itemId, content_index: 0, audio_end_ms: playedMs });
    }
  }

  #setWaiting(isWaiting) {
    clearTimeout(this.#slowTimer);
    this.#banner.clear("slow");
    if (isWaiting) this.#slowTimer = setTimeout(() => this.#banner.show("slow", "The model is slow to answer. Still waiting…"), SLOW_MS);
  }

  #receive(event) {
    const seq = event.server_event_seq;
    this.#speech.noteReached(event.gap ? Infinity : (seq ?? 0));
    if (!seq || seq > this.#seenSeq) this.#take(event);
    else if (event.type === "response.output_audio.delta") this.#speech.addAgain(event);
    if (this.#speech.isPaused && !this.#awaitsTyped) this.#speech.resume();
  }

  #take(event) {
    const transcript = this.#transcript;
    const id = event.item_id;
    if (event.gap) {
      transcript.replaceSpoken(event.conversation.filter(isSpoken).map(lineOf));
      transcript.notice("Some of the call was lost on the way. This is what the server has of it.");
    }
    if (event.gap || event.type === "session.resumed") {
      this.#speech.noteResume({ hasGap: Boolean(event.gap) });
      this.#retrieveImages(transcript.lines);
    }
    if (ENDS_WAIT.test(event.type)) this.#setWaiting(false);
    switch (event.type) {
      case "input_audio_buffer.speech_started":
        this.#isAnswerOwed = false;
        this.#truncate(this.#silence());
        return transcript.set(id, { role: "user" });
      case "input_audio_buffer.speech_stopped":
        this.#turnEndedAt = performance.now();
        return;
      case "conversation.item.added":
        if (event.item.role === "assistant" && event.item.status === "in_progress" && this.#call.transport === "websocket") this.#speech.begin(event.item.id);
        if (isSpoken(event.item)) transcript.set(event.item.id, { ...lineOf(event.item), delivery: null });
        return this.#retrieveImages([event.item]);
      case "conversation.item.retrieved":
        return transcript.addImages(event.item);
      case "conversation.item.input_audio_transcription.completed":
        return transcript.set(id, { role: "user", text: event.transcript || "(no words)" });
      case "response.created":
        this.#responding = true;
        this.#setWaiting(true);
        return event.response.metadata?.keypad ? this.askForKeys({ label: event.response.metadata.keypad }) : this.#keypad.close();
      case "response.output_audio.delta":
        this.#speech.add(event);
        return this.#answered(id);
      case "output_audio_buffer.started":
      case "output_audio_buffer.stopped":
      case "output_audio_buffer.cleared":
        this.#serverPlays = event.type.endsWith("started");
        if (event.type.endsWith("cleared")) this.#silence(); // As when a key has interrupted.
        return;
      case "conversation.item.truncated":
        this.#speech.silence(id);
        return id !== this.#wholeId && transcript.get(id) && transcript.set(id, { interrupted: true });
      case "response.output_audio_transcript.delta":
        transcript.set(id, { role: "assistant", text: (transcript.get(id)?.text ?? "") + event.delta });
        return this.#answered(id);
      case "response.done":
        this.#responding = false;
        this.#endSpeech(event.response);
        if (this.#isAnswerOwed) this.#askForAnswer();
        for (const item of event.response.output.filter(isSpoken)) {
          if (!transcript.get(item.id)?.text) transcript.set(item.id, { role: "assistant", text: "(no words)" });
        }
        return this.#report(event.response.status_details?.error);
      case "conversation.item.input_audio_transcription.failed":
        transcript.set(id, { role: "user", text: "(not understood)" });
        return this.#report(event.error);
      case "error":
        return this.#refused(event.error);
    }
  }

  /** The server has cut a cancelled response by its own clock, whoever has asked for that. */
  #endSpeech({ status, output }) {
    const own = this.#speech.positions.filter(({ itemId }) => output.some(({ id }) => id === itemId));
    const isNews = ({ itemId, playedMs }) => playedMs !== null && !this.#pausedAt.some((told) => told.itemId === itemId && told.playedMs === playedMs);
    if (status === "cancelled") this.#truncate(this.#silence(own).filter(isNews));
    for (const { id } of output) this.#speech.end(id);
  }

  #refused(error) {
    const { code, event_id: id } = error;
    // A response may end while our interruption is on its way, or may be one that cannot be interrupted.
    if (id === INTERRUPT || id === RETRIEVE || code === "call_hung_up") return;
    if (code === "invalid_input_modality" && !id) return this.#onBlind(error.message);
    if (id === ANSWER && code === "conversation_already_has_active_response") {
      this.#isAnswerOwed = true;
      return;
    }
    if (this.#transcript.get(id)) this.#transcript.set(id, { delivery: "failed" });
    this.#report(error);
  }

  #answered(id) {
    if (this.#turnEndedAt === null) return;
    this.#transcript.set(id, { role: "assistant", latencyMs: performance.now() - this.#turnEndedAt });
    this.#turnEndedAt = null;
  }

  #report(error) {
    if (error) this.#transcript.notice(explain(error));
  }
}
