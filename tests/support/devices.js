// A microphone that says what a test gives it, and a recorder of what a page's peer connections play.
{
  let microphone;
  const samples = [];
  /** For each frame that is played: when, and whether it has sound. */
  window.frames_played = [];

  navigator.mediaDevices.getUserMedia = async () => {
    if (!microphone) {
      microphone = new AudioContext({ sampleRate: 24_000 }).createMediaStreamDestination();
      const silence = new ConstantSourceNode(microphone.context, { offset: 0 });
      silence.connect(microphone);
      silence.start();
    }
    return microphone.stream.clone();
  };

  window.speak = (base64) => {
    const pcm = new Int16Array(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0)).buffer);
    const buffer = new AudioBuffer({ length: pcm.length, sampleRate: 24_000 });
    buffer.copyToChannel(Float32Array.from(pcm, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(microphone.context, { buffer });
    source.connect(microphone);
    source.start();
  };

  window.played = () => samples.map((frame) => btoa(String.fromCharCode(...new Uint8Array(frame.buffer)))).join("");

  async function record(track, onFrame) {
    for await (const frame of new MediaStreamTrackProcessor({ track, maxBufferSize: 500 }).readable) {
      const plane = new Float32Array(frame.numberOfFrames);
      frame.copyTo(plane, { planeIndex: 0, format: "f32-planar" });
      // 10 ms at 24 kHz, whose base64 needs no padding.
      samples.push(Int16Array.from({ length: 240 }, (_, index) => plane[Math.floor((index * plane.length) / 240)] * 32767));
      frames_played.push([performance.now(), plane.some((sample) => Math.abs(sample) > 0.05)]);
      onFrame(frame.timestamp / 1000);
      frame.close();
    }
  }

  // Frames queue up while the page is busy, and closing their connection discards them though they have been played.
  // So a connection that is closed then stays open until its recorder has caught up.
  window.RTCPeerConnection = class extends RTCPeerConnection {
    #leastLagMs = Infinity;
    #recordedToMs = null;
    #isClosing = false;

    constructor(...settings) {
      super(...settings);
      this.addEventListener("track", ({ track }) =>
        record(track.clone(), (atMs) => {
          this.#leastLagMs = Math.min(this.#leastLagMs, performance.now() - atMs);
          this.#recordedToMs = atMs + this.#leastLagMs;
          if (this.#isClosing && !this.#isBehind) super.close();
        }),
      );
    }

    get #isBehind() {
      return this.#recordedToMs !== null && performance.now() - this.#recordedToMs > 40;
    }

    close() {
      this.#isClosing = true;
      if (this.#isBehind) setTimeout(() => super.close(), 1000);
      else super.close();
    }
  };
}
