// The microphone and the speaker.

import { SAMPLE_RATE } from "./stayline.js";

const FRAME_SAMPLES = SAMPLE_RATE / 25;
// After a pause, playback starts this late, so that the next delta is there before it is due.
const CUSHION_S = 0.15;

/** The sound level for a meter: 0 at -60 dBFS, and 1 at full scale. */
function levelOf(analyser) {
  const samples = new Float32Array(analyser.fftSize);
  analyser.getFloatTimeDomainData(samples);
  const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / samples.length;
  return Math.max(1 + Math.log10(power) / 6, 0);
}

export class Microphone {
  /** `onFrame` gets Int16Arrays at the call's rate. `onEnd` is called if the device goes away. */
  static async open(onFrame, onEnd) {
    if (!navigator.mediaDevices) throw new DOMException("This page is not secure.", "InsecureError");
    const stream = await navigator.mediaDevices.getUserMedia({
      audio: { channelCount: 1, echoCancellation: true, noiseSuppression: true, autoGainControl: true },
    });
    stream.getAudioTracks()[0].onended = onEnd;
    // The context has the device's own rate: not every browser can feed a microphone into one of another rate.
    const context = new AudioContext();
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const capture = new AudioWorkletNode(context, "capture", {
      processorOptions: { rate: SAMPLE_RATE, frameSamples: FRAME_SAMPLES },
    });
    capture.port.onmessage = ({ data }) => onFrame(data);
    const analyser = new AnalyserNode(context, { fftSize: 1024 });
    const lowPass = () => new BiquadFilterNode(context, { frequency: Math.min(10_000, context.sampleRate / 2), Q: -3 });
    const source = context.createMediaStreamSource(stream);
    source.connect(lowPass()).connect(lowPass()).connect(analyser).connect(capture).connect(context.destination);
    return Object.assign(new Microphone(), { stream, context, analyser, source });
  }

  get level() {
    return levelOf(this.analyser);
  }

  /** A muted microphone sends silence, which ends a turn as a pause would. */
  set muted(muted) {
    this.stream.getAudioTracks()[0].enabled = !muted;
  }

  close() {
    this.stream.getTracks().forEach((track) => track.stop());
    this.context.close();
  }
}

export class Speaker {
  // The context has the call's rate, so that audio deltas join without a gap.
  context = new AudioContext({ sampleRate: SAMPLE_RATE });
  #analyser = new AnalyserNode(this.context, { fftSize: 512 });
  #queue = new Set();
  #endsAt = 0;
  #itemId = null;
  #itemSamples = 0;
  #remote = null;

  constructor() {
    this.#analyser.connect(this.context.destination);
  }

  get level() {
    return Math.max(levelOf(this.#analyser), this.#remote ? levelOf(this.#remote.analyser) : 0);
  }

  /** Count a MediaStream in `level`, which something else plays. */
  watch(stream) {
    this.#remote?.source.disconnect();
    const [source, analyser] = [this.context.createMediaStreamSource(stream), new AnalyserNode(this.context, { fftSize: 512 })];
    source.connect(analyser);
    this.#remote = { source, analyser };
  }

  get playing() {
    return this.#queue.size > 0;
  }

  /** How many samples' time is left until all that is queued has been played. */
  get unplayedSamples() {
    return Math.max(this.#endsAt - this.#now, 0);
  }

  play(itemId, samples) {
    if (!samples.length) return;
    if (itemId !== this.#itemId) [this.#itemId, this.#itemSamples] = [itemId, 0];
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: SAMPLE_RATE });
    buffer.getChannelData(0).set(Float32Array.from(samples, (sample) => sample / 32768));
    if (this.#endsAt <= this.#now) this.#endsAt = this.#now + Math.round(CUSHION_S * SAMPLE_RATE);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.#analyser);
    source.onended = () => this.#queue.delete(source);
    source.start(this.#endsAt / SAMPLE_RATE);
    this.#queue.add(source);
    this.#endsAt += samples.length;
    this.#itemSamples += samples.length;
  }

  /** The item that is playing and how much of it has been played, or null. */
  get progress() {
    if (!this.playing) return null;
    const played = Math.max(this.#itemSamples - this.unplayedSamples, 0);
    return { itemId: this.#itemId, playedMs: Math.floor((played * 1000) / SAMPLE_RATE) };
  }

  /** Fall silent at once, and return the `progress` at which that has cut an item short. */
  stop() {
    const { progress } = this;
    this.#queue.forEach((source) => source.stop());
    this.#queue.clear();
    if (progress) this.#endsAt = 0;
    return progress;
  }

  close() {
    this.context.close();
  }

  get #now() {
    return Math.round(this.context.currentTime * SAMPLE_RATE);
  }
}
