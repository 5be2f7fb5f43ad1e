// An audio worklet that turns the microphone into frames of 16-bit samples at the call's rate.

registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    constructor({ processorOptions: { rate, frameSamples } }) {
      super();
      this.step = sampleRate / rate;
      this.frame = new Int16Array(frameSamples);
      this.filled = 0;
      // Where the next sample lies between the last input sample, at 0, and the one after it.
      this.position = 0;
      this.last = 0;
    }

    process([[input = []]]) {
      for (const sample of input) {
        for (; this.position < 1; this.position += this.step) {
          const value = this.last + (sample - this.last) * this.position;
          this.frame[this.filled++] = Math.max(-1, Math.min(value, 1)) * 32767;
          if (this.filled === this.frame.length) {
            this.port.postMessage(this.frame.slice());
            this.filled = 0;
          }
        }
        this.position -= 1;
        this.last = sample;
      }
      return true;
    }
  },
);
