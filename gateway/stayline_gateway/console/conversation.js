// Acts on a call's events: plays its speech, stops that on an interruption, and keeps the transcript.

import { samplesOf } from "./stayline.js";
import { lineOf } from "./transcript.js";

const isShown = (item) => item.role === "user" || item.role === "assistant";

export class Conversation {
  #call;
  #speaker;
  #transcript;
  #turnEndedAt = null;
  #responding;
  #silencedItem = null;
  // Over WebRTC the server plays the speech out, and says when it does.
  #serverPlays;

  constructor(call, speaker, transcript) {
    this.#call = call;
    this.#speaker = speaker;
    this.#transcript = transcript;
    // A call that is resumed after a reload may be in mid-reply.
    this.#responding = this.#serverPlays = Boolean(call.ticket);
    call.addEventListener("event", ({ detail }) => this.#take(detail));
  }

  /** Send lines that the user has typed, and ask for one answer to them all. */
  say(lines) {
    if (this.#responding) this.#call.send({ type: "response.cancel" });
    if (this.#serverPlays && this.#call.transport === "webrtc") this.#call.send({ type: "output_audio_buffer.clear" });
    this.#silence();
    for (const { id, text } of lines) {
      const item = { id, type: "message", role: "user", content: [{ type: "input_text", text }] };
      this.#call.send({ type: "conversation.item.create", event_id: id, item });
    }
    this.#call.send({ type: "response.create" });
    this.#responding = true;
    this.#turnEndedAt = performance.now();
  }

  /** The server is told how much was played, so that the model knows what the caller has heard. */
  #silence() {
    const cut = this.#speaker.stop();
    if (!cut) return;
    this.#silencedItem = cut.itemId;
    this.#transcript.set(cut.itemId, { role: "assistant", interrupted: true });
    const where = { item_id: cut.itemId, content_index: 0, audio_end_ms: cut.playedMs };
    this.#call.send({ type: "conversation.item.truncate", ...where });
  }

  #take(event) {
    const transcript = this.#transcript;
    const id = event.item_id;
    if (event.gap) {
      const stored = event.conversation.filter(isShown).map(lineOf);
      transcript.replace([...stored, ...transcript.unsent.filter((line) => !stored.some(({ id }) => id === line.id))]);
      transcript.notice("Some of the call was lost on the way. This is what the server has of it.");
    }
    switch (event.type) {
      case "input_audio_buffer.speech_started":
        this.#silence();
        return transcript.set(id, { role: "user" });
      case "input_audio_buffer.speech_stopped":
        this.#turnEndedAt = performance.now();
        return;
      case "conversation.item.added":
        return isShown(event.item) && transcript.set(event.item.id, { ...lineOf(event.item), delivery: null });
      case "conversation.item.input_audio_transcription.completed":
        return transcript.set(id, { role: "user", text: event.transcript || "(no words)" });
      case "response.created":
        this.#responding = true;
        return;
      case "response.output_audio.delta":
        if (id !== this.#silencedItem) this.#speaker.play(id, samplesOf(event.delta));
        return this.#answered(id);
      case "output_audio_buffer.started":
      case "output_audio_buffer.stopped":
      case "output_audio_buffer.cleared":
        this.#serverPlays = event.type.endsWith("started");
        return;
      case "conversation.item.truncated":
        return transcript.get(id) && transcript.set(id, { interrupted: true });
      case "response.output_audio_transcript.delta":
        transcript.set(id, { role: "assistant", text: (transcript.get(id)?.text ?? "") + event.delta });
        return this.#answered(id);
      case "response.done":
        this.#responding = false;
        for (const item of event.response.output.filter(isShown)) {
          if (!transcript.get(item.id)?.text) transcript.set(item.id, { role: "assistant", text: "(no words)" });
        }
        return this.#report(event.response.status_details?.error);
      case "conversation.item.input_audio_transcription.failed":
        transcript.set(id, { role: "user", text: "(not understood)" });
        return this.#report(event.error);
      case "error":
        if (transcript.get(event.error.event_id)) transcript.set(event.error.event_id, { delivery: "failed" });
        return this.#report(event.error);
    }
  }

  #answered(id) {
    if (this.#turnEndedAt === null) return;
    this.#transcript.set(id, { role: "assistant", latencyMs: performance.now() - this.#turnEndedAt });
    this.#turnEndedAt = null;
  }

  #report(error) {
    // A response can end while our cancel is on its way.
    if (error && error.code !== "response_cancel_not_active") this.#transcript.notice(error.message ?? error.code);
  }
}
