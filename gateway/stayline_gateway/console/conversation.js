// Acts on a call's events: plays its speech, stops that on an interruption, and keeps the transcript and the keypad.

import { samplesOf } from "./stayline.js";
import { isSpoken, lineOf } from "./transcript.js";

// The ids of our own events, by which their refusals are known.
const [INTERRUPT, ANSWER, RETRIEVE] = ["interrupt", "answer", "retrieve"];
// A call holds only its latest images.
const MAX_RETRIEVED = 8;

export class Conversation {
  #call;
  #speaker;
  #transcript;
  #keypad;
  #onBlind;
  #turnEndedAt = null;
  #responding;
  #silencedItem = null;
  // A typed message came during a response that could not be stopped, such as a greeting.
  #isAnswerOwed = false;
  // Over WebRTC the server plays the speech out, and says when it does.
  #serverPlays;

  /** `onBlind` gets the server's message if the model cannot see the video. */
  constructor(call, speaker, { transcript, keypad }, onBlind) {
    this.#onBlind = onBlind;
    this.#call = call;
    this.#speaker = speaker;
    this.#transcript = transcript;
    this.#keypad = keypad;
    // A call that is resumed after a reload may be in mid-reply.
    this.#responding = this.#serverPlays = Boolean(call.ticket);
    call.addEventListener("event", ({ detail }) => this.#take(detail));
  }

  /** Send lines that the user has typed, and ask for one answer to them all. */
  say(lines) {
    if (this.#responding) this.#call.send({ type: "response.cancel", event_id: INTERRUPT });
    if (this.#serverPlays && this.#call.transport === "webrtc") this.#call.send({ type: "output_audio_buffer.clear", event_id: INTERRUPT });
    // The speaker stops only once the server has agreed, since some responses must be heard to the end.
    this.#truncate(this.#speaker.progress);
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

  /** Return the item that this has cut short, if any, and how much of it was played. */
  #silence() {
    const cut = this.#speaker.stop();
    if (cut) this.#transcript.set((this.#silencedItem = cut.itemId), { role: "assistant", interrupted: true });
    return cut;
  }

  /** The server is told how much was played, so that the model knows what the caller has heard. */
  #truncate(progress) {
    if (!progress) return;
    const where = { item_id: progress.itemId, content_index: 0, audio_end_ms: progress.playedMs };
    this.#call.send({ type: "conversation.item.truncate", event_id: INTERRUPT, ...where });
  }

  #take(event) {
    const transcript = this.#transcript;
    const id = event.item_id;
    if (event.gap) {
      transcript.replaceSpoken(event.conversation.filter(isSpoken).map(lineOf));
      transcript.notice("Some of the call was lost on the way. This is what the server has of it.");
    }
    if (event.gap || event.type === "session.resumed") this.#retrieveImages(transcript.lines);
    switch (event.type) {
      case "input_audio_buffer.speech_started":
        this.#isAnswerOwed = false;
        this.#truncate(this.#silence());
        return transcript.set(id, { role: "user" });
      case "input_audio_buffer.speech_stopped":
        this.#turnEndedAt = performance.now();
        return;
      case "conversation.item.added":
        if (isSpoken(event.item)) transcript.set(event.item.id, { ...lineOf(event.item), delivery: null });
        return this.#retrieveImages([event.item]);
      case "conversation.item.retrieved":
        return transcript.addImages(event.item);
      case "conversation.item.input_audio_transcription.completed":
        return transcript.set(id, { role: "user", text: event.transcript || "(no words)" });
      case "response.created":
        this.#responding = true;
        return event.response.metadata?.keypad ? this.askForKeys({ label: event.response.metadata.keypad }) : this.#keypad.close();
      case "response.output_audio.delta":
        if (id !== this.#silencedItem) this.#speaker.play(id, samplesOf(event.delta));
        return this.#answered(id);
      case "output_audio_buffer.started":
      case "output_audio_buffer.stopped":
      case "output_audio_buffer.cleared":
        this.#serverPlays = event.type.endsWith("started");
        if (event.type.endsWith("cleared")) this.#silence(); // As when a key has interrupted.
        return;
      case "conversation.item.truncated":
        if (this.#speaker.progress?.itemId === id) this.#silence();
        return transcript.get(id) && transcript.set(id, { interrupted: true });
      case "response.output_audio_transcript.delta":
        transcript.set(id, { role: "assistant", text: (transcript.get(id)?.text ?? "") + event.delta });
        return this.#answered(id);
      case "response.done":
        this.#responding = false;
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
    if (error) this.#transcript.notice(error.message ?? error.code);
  }
}
