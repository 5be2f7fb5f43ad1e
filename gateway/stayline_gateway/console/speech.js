// The assistant's speech over a socket: what has come, and how much of that has been played.
//
// The server sends speech seconds ahead of the ear, and its own clock stands still while the connection is lost. So only
// the page knows what was heard, and the model's history is right only if the page tells it.

import { SAMPLE_RATE, samplesOf } from "./stayline.js";

export class Speech {
  #speaker;
  // The audio deltas that are not played to their ends, in order. Each has its event's `seq`, its `itemId`, and the
  // `start` and `length` in that item of what is left of it. After a reload, its `samples` are still to come again.
  #deltas = [];
  // How many of the deltas the speaker has been given.
  #queued = 0;
  // The newest item: its `id`, how many samples are `received`, whether it `isOpen` for more, and whether the server's
  // clock `mayBeWrong` about it. `received` is null if some of the item went another way, as over WebRTC.
  #item = null;
  #silencedId = null;
  #isPaused = false;

  /** `saved` is that of an earlier page, whose call must be resumed from before the first of its `deltas`. */
  constructor(speaker, saved = null) {
    this.#speaker = speaker;
    if (saved) ({ deltas: this.#deltas, item: this.#item, silencedId: this.#silencedId } = saved);
  }

  get saved() {
    this.#dropPlayed();
    return { deltas: this.#deltas.map(({ samples, ...delta }) => delta), item: this.#item, silencedId: this.#silencedId };
  }

  get isPaused() {
    return this.#isPaused;
  }

  /**
   * The items whose history would be wrong if the speech stopped here. Each has its `itemId`, its `playedMs`, or null
   * if that is not known, and whether it `isCut` short.
   */
  get positions() {
    this.#dropPlayed();
    const starts = new Map();
    for (const { itemId, start } of this.#deltas) if (!starts.has(itemId)) starts.set(itemId, start);
    const inMs = (samples) => (samples === null ? null : Math.ceil((samples * 1000) / SAMPLE_RATE));
    const positions = [...starts].map(([itemId, start]) => ({ itemId, playedMs: inMs(start), isCut: true }));
    const { id, received, isOpen, mayBeWrong } = this.#item ?? {};
    if ((isOpen || mayBeWrong) && received && !starts.has(id) && id !== this.#silencedId) {
      positions.push({ itemId: id, playedMs: inMs(received), isCut: isOpen });
    }
    return positions;
  }

  /** All of this item's audio will come by `add`. */
  begin(id) {
    this.#item = { id, received: 0, isOpen: true, mayBeWrong: false };
  }

  /** No more of this item's audio will come. */
  end(id) {
    if (this.#item?.id === id) this.#item.isOpen = false;
  }

  /** The server has been without the connection for a while. After a gap, some audio will never come. */
  noteResume({ hasGap }) {
    if (this.#item) Object.assign(this.#item, { mayBeWrong: true, received: hasGap ? null : this.#item.received });
  }

  add({ server_event_seq: seq, item_id: itemId, delta }) {
    if (itemId === this.#silencedId) return;
    if (itemId !== this.#item?.id) this.#item = { id: itemId, received: null };
    const [samples, start] = [samplesOf(delta), this.#item.received];
    if (start !== null) this.#item.received += samples.length;
    if (samples.length) this.#deltas.push({ seq, itemId, start, length: samples.length, samples });
    this.#play();
  }

  /** Take a delta that an earlier page has had. Only what that page did not play is played. */
  addAgain({ server_event_seq: seq, delta }) {
    const missing = this.#deltas.find((each) => each.seq === seq);
    if (missing) missing.samples = samplesOf(delta);
    this.#play();
  }

  /** The events have come as far as `seq`. An earlier delta that has not come again was overtaken by an interruption. */
  noteReached(seq) {
    this.#deltas = this.#deltas.filter((each) => each.samples || each.seq >= seq);
  }

  /** Fall silent, but keep what is left to play. */
  pause() {
    this.#dropPlayed();
    this.#speaker.stop();
    [this.#isPaused, this.#queued] = [true, 0];
  }

  resume() {
    this.#isPaused = false;
    this.#play();
  }

  /** Play no more of this item. */
  silence(id) {
    if (this.#item?.id === id) this.#silencedId = id;
    if (!this.#deltas.some(({ itemId }) => itemId === id)) return;
    const wasPaused = this.#isPaused;
    this.pause();
    this.#deltas = this.#deltas.filter(({ itemId }) => itemId !== id);
    if (!wasPaused) this.resume();
  }

  #play() {
    this.#dropPlayed();
    while (!this.#isPaused && this.#deltas[this.#queued]?.samples) {
      const { itemId, samples, length } = this.#deltas[this.#queued++];
      this.#speaker.play(itemId, samples.subarray(-length));
    }
  }

  #dropPlayed() {
    const queued = this.#deltas.slice(0, this.#queued).reduce((sum, { length }) => sum + length, 0);
    for (let played = queued - this.#speaker.unplayedSamples; played > 0; ) {
      const [first] = this.#deltas;
      const step = Math.min(played, first.length);
      played -= step;
      first.length -= step;
      if (first.start !== null) first.start += step;
      if (first.length) continue;
      this.#deltas.shift();
      this.#queued--;
    }
  }
}
