// The caller's camera or shared screen, as the console's controls have it.

const SOURCES = {
  camera: {
    // A phone's back camera faces what its holder is asking about.
    open: () => navigator.mediaDevices.getUserMedia({ video: { width: 1280, height: 720, facingMode: "environment" } }),
    NotAllowedError: "The camera is blocked. Allow it for this site, by the icon beside the address.",
    NotFoundError: "No camera was found. Plug one in.",
    NotReadableError: "The camera cannot be read. Another program may be using it.",
  },
  screen: {
    open: () => navigator.mediaDevices.getDisplayMedia({ video: { width: { max: 1920 }, height: { max: 1920 }, frameRate: { max: 10 } } }),
    NotAllowedError: "No screen is shared: you have chosen none, or the system does not let this browser record the screen.",
  },
};

/** Its event `change` follows each change of `source` and `stream`. */
export class VideoInput extends EventTarget {
  static canShareScreen = Boolean(navigator.mediaDevices?.getDisplayMedia);
  /** "camera", "screen" or null. */
  source = null;
  stream = null;
  #banner;
  #requests = 0;

  constructor(banner) {
    super();
    this.#banner = banner;
  }

  /** What was on before stays on if the new source cannot be had. */
  async open(source) {
    const request = ++this.#requests;
    this.#banner.clear("video");
    if (!navigator.mediaDevices) return this.#banner.show("video", "A browser gives the camera only to a page on HTTPS or on localhost.");
    try {
      const stream = await SOURCES[source].open();
      if (request !== this.#requests) return stop(stream);
      // As when the device is unplugged, or the browser's own "Stop sharing" is pressed.
      stream.getVideoTracks()[0].onended = () => this.close(source === "camera" ? "The camera has gone." : "");
      this.#use(source, stream);
    } catch (error) {
      if (request === this.#requests) this.#banner.show("video", SOURCES[source][error.name] ?? `The ${source} failed: ${error.message}`);
    }
  }

  close(why = "") {
    this.#requests++;
    if (why) this.#banner.show("video", why);
    else this.#banner.clear("video");
    this.#use(null, null);
  }

  #use(source, stream) {
    const old = this.stream;
    [this.source, this.stream] = [source, stream];
    this.dispatchEvent(new Event("change"));
    stop(old);
  }
}

function stop(stream) {
  stream?.getTracks().forEach((track) => track.stop());
}
