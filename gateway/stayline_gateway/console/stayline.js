// A call to a Stayline server that outlives its connections. It depends on nothing, so any page can import it.
// See docs/console.md.

const SILENCE_MS = 4000; // A gateway acknowledges twice a second.
const GREETING_MS = 10_000;
const CHANNEL_MS = 3000; // From the answer to an offer until the first event. After that, UDP counts as blocked.
const RTP_SILENCE_MS = 500; // A gateway sends 50 packets a second, even of silence.
const RTP_POLL_MS = 100;
const TRANSPORTS = ["websocket", "webrtc", "auto"];
const MAX_DELAY_MS = 2000;
const CLOSE_WAIT_MS = 1000; // For `session.close` to arrive, behind the events before it.
const MAX_UNCONFIRMED_CHARS = 12 << 20;
const VIDEO_FRAMES_PER_S = 10; // A gateway needs few, but a typed turn waits for the next.
const FRAME_EVERY_MS = 950; // Over a socket.
// In base64, with room for the rest of its event, an image of this size fits a data channel's message.
const MAX_IMAGE_CHARS = 230_000;
const MAX_IMAGE_SIDE = 1536;
const AUDIO = "input_audio_buffer.append";
// A ticket leaves out audio, which would not fit in a page's storage, and keys, which may be a secret.
const NOT_IN_TICKET = /"type":"input_audio_buffer\.(append|dtmf)"/;

const UNREACHABLE = { code: "connection_lost", message: "The server cannot be reached, or refuses this page." };
const NO_UDP = { code: "udp_blocked", message: "WebRTC cannot reach the server. This network may block UDP." };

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
  /** "websocket" or "webrtc": what it is on, or is trying. */
  transport = "websocket";
  /** The audio element that plays the assistant over WebRTC. */
  speaker = null;

  #url;
  #apiKey;
  #mayFallBack;
  #iceServers;
  #microphone;
  #video = null;
  // What sends the video's frames over a socket.
  #frames = new FrameSender((event) => this.#enqueue(JSON.stringify(event)));
  #resumeTimeoutMs;
  #link = null;
  #timer = 0;
  #token;
  #lastSeq;
  // The events that the server has not stored yet, as JSON, and the number of the last that it has.
  #outbox = [];
  #outboxChars = 0;
  #confirmed = 0;
  // What the ticket's page could not confirm, as pairs of a number and JSON. What it never sent has no number.
  #inherited;
  #isNew;
  // A final hang-up has come before the call's token, so the link stays until that has.
  #endsAtToken = false;
  #attempts = 0;
  #lostAt = Date.now();

  constructor({ url = location.origin, apiKey = "", model = "", ticket = null, resumeTimeoutMs = 300_000, callId = "", audio = false, transport = "websocket", microphone = null, video = null, speaker = null, iceServers = [] } = {}) {
    super();
    this.#url = new URL(url);
    this.#url.pathname = this.#url.pathname.replace(/(\/v1(\/realtime)?)?\/*$/, "/v1/realtime");
    this.#url.searchParams.set("input_acks", "1");
    if (model) this.#url.searchParams.set("model", model);
    if (callId) this.#url.searchParams.set("call_id", callId);
    if (audio) this.#url.searchParams.set("audio", "1");
    [this.#apiKey, this.#microphone, this.speaker, this.#iceServers] = [apiKey, microphone, speaker, iceServers];
    this.#resumeTimeoutMs = resumeTimeoutMs;
    this.#token = ticket?.token;
    this.#lastSeq = ticket?.lastSeq ?? 0;
    this.#inherited = ticket?.unconfirmed ?? [];
    this.#isNew = !ticket;
    this.#choose(transport);
    this.video = video;
    this.#dial();
  }

  /** What another `Call` needs to go on with this one, as after a reload. Keep it as you would a password. */
  get ticket() {
    if (!this.#token || this.state === "closed") return null;
    const numberAt = (index) => (this.state === "connecting" ? null : this.#confirmed + index + 1);
    const own = this.#outbox.map((json, index) => [numberAt(index), json]).filter(([, json]) => !NOT_IN_TICKET.test(json));
    return { token: this.#token, lastSeq: this.#lastSeq, unconfirmed: [...this.#inherited, ...own] };
  }

  /** The MediaStream that is sent over WebRTC, or null. It can be set at any time. */
  get microphone() {
    return this.#microphone;
  }

  set microphone(stream) {
    this.#microphone = stream;
    this.#link.useMicrophone?.(stream);
  }

  /** The MediaStream of a camera or a screen that the model is shown, or null. It can be set at any time. */
  get video() {
    return this.#video;
  }

  set video(stream) {
    this.#video = stream;
    this.#link?.useVideo?.(stream);
    this.#frames.watch(this.transport === "websocket" && this.state !== "closed" ? stream : null);
  }

  /** Go on over "websocket", over "webrtc", or with "auto" over WebRTC where that works. */
  moveTo(transport) {
    if (this.state === "closed") throw new Error("The call is over.");
    this.#choose(transport);
    this.#retry(0);
    this.video = this.#video;
  }

  /** The server gets the event exactly once, whatever happens to the connection. */
  send(event) {
    if (this.state === "closed") throw new Error("The call is over.");
    const json = JSON.stringify(event);
    if (this.#outboxChars + json.length > MAX_UNCONFIRMED_CHARS) throw new Error("Too much is waiting to be sent.");
    if (this.transport === "webrtc" && !PeerLink.fits(json)) throw new Error("That event is too large for WebRTC.");
    if (makesTurn(event)) this.#frames.send();
    this.#enqueue(json);
  }

  #enqueue(json) {
    this.#outbox.push(json);
    this.#outboxChars += json.length;
    if (this.state === "open") this.#write(this.#outbox.length - 1);
  }

  /** Append an Int16Array of mono samples at `SAMPLE_RATE`. */
  sendAudio(samples) {
    const bytes = new Uint8Array(samples.buffer, samples.byteOffset, samples.byteLength);
    const audio = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    this.send({ type: AUDIO, audio });
    // On a link that is too slow for both, the frames give way to the audio.
    if (this.#outboxChars < MAX_IMAGE_CHARS) this.#frames.sendIfDue();
  }

  /** Lose the connection for a while, as a phone in a tunnel does. */
  drop(durationMs = 0) {
    if (this.state === "open") this.#retry(durationMs);
  }

  /**
   * With `final`, the call cannot be resumed, so its record and its webhook need not wait for that. The server is told
   * even if there is no connection just now. With `isLeaving` it is told at once, for a page that is about to close.
   */
  hangUp({ final = false, isLeaving = false } = {}) {
    if (this.state === "closed") return;
    const isOpen = this.state === "open";
    if (final && isOpen) this.#enqueue(JSON.stringify({ type: "session.close" }));
    if (final && !this.#url.searchParams.has("call_id")) {
      if (this.#token) endCall(this.#url, this.#token, isOpen && !isLeaving ? CLOSE_WAIT_MS : 0, this.#resumeTimeoutMs);
      else this.#endsAtToken = true;
    }
    this.#close(null);
  }

  #endLate(token) {
    if (token) endCall(this.#url, token, 0, this.#resumeTimeoutMs);
    this.#link.close({ isHangUp: true });
  }

  #choose(transport) {
    if (!TRANSPORTS.includes(transport)) throw new Error(`The transport must be one of ${TRANSPORTS.join(", ")}.`);
    const canPeer = Boolean(globalThis.RTCPeerConnection) && !this.#url.searchParams.has("call_id");
    if (transport === "webrtc" && !canPeer) throw new Error("WebRTC is not for sidebands, and needs a browser that has it.");
    this.transport = transport !== "websocket" && canPeer ? "webrtc" : "websocket";
    this.#mayFallBack = transport === "auto";
  }

  #dial() {
    let lastError = null;
    const request = { url: this.#url, apiKey: this.#apiKey, token: this.#token, lastSeq: this.#lastSeq };
    const handlers = {
      onMessage: (data) => {
        const event = JSON.parse(data);
        if (this.#endsAtToken) return this.#endLate(event.resume_token);
        lastError = event.type === "error" ? event.error : null;
        this.#expectWithin(SILENCE_MS);
        // An error without a number is about this connection, which is about to close.
        if (!lastError || event.server_event_seq || event.end_reason) this.#receive(event);
        if (event.end_reason || lastError?.code === "call_hung_up") this.#close(lastError);
        else if (event.type === "session.closed") this.#close(null);
      },
      onLost: (isFinal, error = lastError) => this.#lost(isFinal, error),
      onAnswer: (token) => {
        if (this.#endsAtToken) return this.#endLate(token);
        this.#token = token;
        this.#expectWithin(CHANNEL_MS, () => this.#unserved(this.state === "connecting", NO_UDP));
      },
      onUnserved: (isFinal, error) => this.#unserved(isFinal, error),
    };
    if (this.transport === "webrtc") {
      const media = { microphone: this.#microphone, video: this.#video, speaker: (this.speaker ??= new Audio()), iceServers: this.#iceServers };
      this.#link = new PeerLink(request, media, handlers);
    } else {
      this.#link = new SocketLink(request, handlers, this.#frames.ready);
    }
    this.#expectWithin(GREETING_MS);
  }

  #expectWithin(waitMs, otherwise = () => this.#lost(false, null)) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(otherwise, waitMs);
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
    if (event.type === "conversation.item.added" && event.item.role === "user") this.#frames.noteTurn();
    if (event.error?.code === "invalid_input_modality") this.#frames.watch(null);
    if (event.resume_token) {
      this.#token = event.resume_token;
      // A call that was opened by an offer and has fallen back is still new to the page.
      if (this.#isNew) [event.type, this.#isNew] = ["session.created", false];
      this.resumes += event.type === "session.resumed";
      this.#attempts = 0;
      // What was typed before the video had its first picture gets that now.
      if (this.state === "connecting" && this.#frames.send()) this.#outbox.unshift(this.#outbox.pop());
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
    this.#link.send(`{"client_event_seq":${this.#confirmed + index + 1},${this.#outbox[index].slice(1)}`);
  }

  /** WebRTC is not to be had, though a socket may be. */
  #unserved(isFinal, error) {
    if (this.#mayFallBack && this.state !== "closed") return this.moveTo("websocket");
    // The offer has opened a call that nobody can take up.
    if (isFinal && this.#isNew && this.#token) endCall(this.#url, this.#token, 0, this.#resumeTimeoutMs);
    this.#lost(isFinal, error);
  }

  #lost(isFinal, error) {
    const waitedMs = this.state === "open" ? 0 : Date.now() - this.#lostAt;
    if (!this.#token || isFinal || waitedMs > this.#resumeTimeoutMs) {
      this.#close(error ?? UNREACHABLE);
    } else {
      // The first try is at once. After that, clients that were cut off together spread out.
      this.#retry(Math.min(100 * (2 ** this.#attempts++ - 1), MAX_DELAY_MS) * (0.5 + Math.random() / 2));
    }
  }

  #retry(delayMs) {
    this.#link.close({ isHangUp: false });
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#dial(), delayMs);
    if (this.state === "open") {
      this.#lostAt = Date.now();
      this.#enter("resuming");
    }
  }

  #close(error) {
    if (this.state === "closed") return;
    this.#frames.watch(null);
    clearTimeout(this.#timer);
    if (this.#endsAtToken) this.#expectWithin(GREETING_MS, () => this.#endLate(null));
    else this.#link.close({ isHangUp: true });
    this.error = error;
    this.#enter("closed");
  }

  #enter(state) {
    this.state = state;
    this.dispatchEvent(new Event("state"));
  }
}

/** End a call over HTTP, beginning after `delayMs`. It is tried for `forMs`, and a try that has begun outlasts the page. */
async function endCall(base, token, delayMs, forMs) {
  const url = new URL(`${base.pathname}/hangup`, base.origin.replace(/^ws/, "http"));
  const request = { method: "POST", body: token, keepalive: true };
  const giveUpAt = Date.now() + forMs;
  let isOver = false;
  const post = async () => {
    const answer = await fetch(url, { ...request, signal: AbortSignal.timeout(GREETING_MS) }).catch(() => null);
    isOver ||= answer?.status < 429 || Date.now() > giveUpAt;
  };
  globalThis.addEventListener?.("pagehide", post);
  for (let waitMs = delayMs; !isOver; waitMs = MAX_DELAY_MS) {
    if (waitMs) await new Promise((resolve) => setTimeout(resolve, waitMs));
    await post();
  }
  globalThis.removeEventListener?.("pagehide", post);
}

/** One WebSocket. No handler is called before `ready` has resolved, or after `close`. */
class SocketLink {
  #socket;

  constructor({ url: base, apiKey, token, lastSeq }, { onMessage, onLost }, ready) {
    const url = new URL(base);
    url.protocol = url.protocol.replace("http", "ws");
    // A caller's token goes in the first message, where no proxy logs it. A sideband's is nothing without the key.
    const sendsToken = token && !url.searchParams.has("call_id");
    if (sendsToken) url.searchParams.set("resume", "1");
    else if (token) url.search += `&resume_token=${token}&last_seq=${lastSeq}`;
    const encoded = apiKey.replace(/[^\w.-]/g, (char) => `%${char.charCodeAt(0).toString(16)}`);
    const key = `${encoded === apiKey ? "openai-insecure" : "stayline"}-api-key.${encoded}`;
    const socket = (this.#socket = new WebSocket(url, apiKey && !sendsToken ? ["realtime", key] : ["realtime"]));
    const resume = { type: "session.resume", resume_token: token, last_received_server_event_seq: lastSeq };
    socket.onopen = () => sendsToken && socket.send(JSON.stringify(resume));
    socket.onmessage = ({ data }) => ready.then(() => socket.onmessage && onMessage(data));
    socket.onclose = ({ code }) => ready.then(() => socket.onclose && onLost(code >= 4000 || code === 1009));
  }

  send(json) {
    this.#socket.send(json);
  }

  close({ isHangUp }) {
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(isHangUp ? 1000 : 4000);
  }
}

/** One peer connection. No handler is called after `close`. */
class PeerLink {
  #peer;
  #audio;
  #video;
  #channel;
  #closed = new AbortController();
  #watch = 0;

  /** A message may have 256 KiB, of which the event's number takes a few bytes. */
  static fits(json) {
    return new Blob([json]).size < 262_100;
  }

  constructor(request, { microphone, video, speaker, iceServers }, handlers) {
    this.#peer = new RTCPeerConnection({ iceServers, bundlePolicy: "max-bundle" });
    this.#audio = this.#peer.addTransceiver(microphone?.getAudioTracks()[0] ?? "audio");
    // The section is offered even without a track, so that one can come later. Naming a stream says that it is there.
    const track = video?.getVideoTracks()[0];
    const sendEncodings = [{ maxFramerate: VIDEO_FRAMES_PER_S }];
    this.#video = this.#peer.addTransceiver(track ?? "video", { direction: "sendonly", streams: track ? [video] : [], sendEncodings });
    this.#channel = this.#peer.createDataChannel("oai-events");
    this.#channel.onmessage = ({ data }) => {
      this.#watch ||= this.#watchPackets(() => handlers.onLost(false));
      handlers.onMessage(data);
      // There are no close codes. For any other end that is final, the next offer is refused with the reason.
      if (JSON.parse(data).error?.code === "session_replaced") handlers.onLost(true);
    };
    this.#channel.onclose = () => handlers.onLost(false);
    speaker.autoplay = true;
    speaker.srcObject = new MediaStream([this.#audio.receiver.track]);
    this.#negotiate(request, handlers).catch(() => {
      if (this.#closed.signal.aborted) return;
      if (request.token) handlers.onLost(false);
      else handlers.onUnserved(true, UNREACHABLE);
    });
  }

  async #negotiate({ url: base, apiKey, token, lastSeq }, { onAnswer, onLost, onUnserved }) {
    const url = new URL(base);
    url.protocol = url.protocol.replace("ws", "http");
    url.pathname += "/calls";
    const headers = { "Content-Type": "application/sdp" };
    if (token) [headers["Stayline-Resume-Token"], url.search] = [token, `${url.search}&last_seq=${lastSeq}`];
    else if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
    // The gateway needs none of our candidates: it learns the address from our checks.
    await this.#peer.setLocalDescription();
    const { signal } = this.#closed;
    const answer = await fetch(url, { method: "POST", headers, body: this.#peer.localDescription.sdp, signal });
    const { status } = answer;
    if (status === 201) {
      const sdp = await answer.text();
      onAnswer(answer.headers.get("Stayline-Resume-Token"));
      await this.#peer.setRemoteDescription({ type: "answer", sdp });
      // A model needs few frames, but sharp ones. A browser that cannot be told so still has its call.
      const { sender } = this.#video;
      return sender.setParameters({ ...sender.getParameters(), degradationPreference: "maintain-resolution" }).catch(() => {});
    }
    const { error } = await answer.json();
    if ([404, 405, 501].includes(status) || error.code === "unsupported_session_resume") onUnserved(true, error);
    else if (error.code === "gateway_full") onUnserved(false, error);
    else onLost(status < 429, error);
  }

  /** A browser takes six seconds to notice a gateway that has gone. */
  #watchPackets(onSilence) {
    let [count, changedAt] = [0, performance.now()];
    return setInterval(async () => {
      const askedAt = performance.now();
      const reports = [...(await this.#audio.receiver.getStats()).values()];
      const received = reports.find(({ type }) => type === "inbound-rtp")?.packetsReceived ?? 0;
      if (received !== count) [count, changedAt] = [received, askedAt];
      else if (askedAt - changedAt > RTP_SILENCE_MS && !this.#closed.signal.aborted) onSilence();
    }, RTP_POLL_MS);
  }

  useMicrophone(stream) {
    if (!this.#closed.signal.aborted) this.#audio.sender.replaceTrack(stream?.getAudioTracks()[0] ?? null);
  }

  useVideo(stream) {
    const { sender, currentDirection } = this.#video;
    if (this.#closed.signal.aborted || currentDirection === "stopped") return;
    if (stream || !sender.track) return sender.replaceTrack(stream?.getVideoTracks()[0] ?? null);
    // A gateway cannot tell a video that has ended from a still screen, so the last frame is black.
    const canvas = document.createElement("canvas");
    const context = canvas.getContext("2d");
    sender.replaceTrack(canvas.captureStream().getVideoTracks()[0]).then(() => context.fillRect(0, 0, canvas.width, canvas.height));
  }

  /** An event that cannot be sent stays unconfirmed, and goes over the next connection. */
  send(json) {
    if (this.#channel.readyState === "open") this.#channel.send(json);
  }

  /** To close the channel first is to hang up. That also lets its last events leave. */
  close({ isHangUp }) {
    this.#closed.abort();
    clearInterval(this.#watch);
    this.#channel.onmessage = this.#channel.onclose = null;
    if (!isHangUp || this.#channel.readyState !== "open") return this.#peer.close();
    this.#audio.receiver.track.stop();
    this.#channel.close();
    setTimeout(() => this.#peer.close(), CHANNEL_MS);
  }
}

/** Sends a video's frames as events, for a socket: before a turn that is typed or committed, and each second of audio. */
class FrameSender {
  // As in the gateway: views are compared in squares of this side, whose levels may differ by so much noise.
  static #SQUARE_PIXELS = 4;
  static #MAX_NOISE_LEVELS = 18;

  /** Resolves once the video has a picture, or has had its time for that. */
  ready = Promise.resolve();
  #emit;
  #player = null;
  #sentAt = -Infinity;
  // The last frame that was sent, and its levels.
  #last = null;

  constructor(emit) {
    this.#emit = emit;
  }

  watch(stream) {
    if (stream === (this.#player?.srcObject ?? null)) return;
    if (this.#player) this.#player.srcObject = null;
    this.#player = stream && Object.assign(document.createElement("video"), { srcObject: stream, muted: true, playsInline: true });
    this.#player?.play().catch(() => {}); // It is interrupted if the stream is changed at once.
    if (stream) this.ready = new Promise((resolve) => ((this.#player.onloadeddata = resolve), setTimeout(resolve, FRAME_EVERY_MS)));
    this.#sentAt = -Infinity;
    this.#withdraw();
  }

  sendIfDue() {
    if (performance.now() - this.#sentAt >= FRAME_EVERY_MS && this.send()) this.#sentAt = performance.now();
  }

  /** A turn has taken the last frame, so the next one, however short, needs another. */
  noteTurn() {
    this.#sentAt = -Infinity;
  }

  /** Return whether there was a frame. A view that has not changed is sent as the same file, which a model has cached. */
  send() {
    const player = this.#player;
    const track = player?.srcObject.getVideoTracks()[0];
    if (!(track?.readyState === "live" && track.enabled && player.videoWidth)) return this.#withdraw();
    const view = drawn(player, player.videoWidth, player.videoHeight, MAX_IMAGE_SIDE);
    const small = drawn(view, view.width, view.height, Math.max(view.width, view.height) / FrameSender.#SQUARE_PIXELS);
    const levels = small.getContext("2d").getImageData(0, 0, small.width, small.height).data;
    const old = this.#last?.levels;
    const isSame = old?.length === levels.length && levels.every((level, index) => Math.abs(level - old[index]) <= FrameSender.#MAX_NOISE_LEVELS);
    if (!isSame) this.#last = { levels, frame: jpegOf(view).split(",")[1] };
    this.#emit({ type: AUDIO, audio: "", video_frames: [this.#last.frame] });
    return true;
  }

  /** The server would otherwise give the next turn the last frame that it has. */
  #withdraw() {
    if (this.#last) this.#emit({ type: AUDIO, audio: "", video_frames: [] });
    this.#last = null;
    return false;
  }
}

/** Whether an event ends a turn that takes a frame. A message with images of its own takes none. */
function makesTurn({ type, item }) {
  const isTyped = type === "conversation.item.create" && item?.role === "user" && !item.content?.some?.((part) => part?.type === "input_image");
  return isTyped || type === "input_audio_buffer.commit";
}

/** A canvas with the picture on white, no larger than `maxSide`. */
function drawn(picture, width, height, maxSide) {
  const scale = Math.min(maxSide / Math.max(width, height), 1);
  const canvas = Object.assign(document.createElement("canvas"), { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const context = Object.assign(canvas.getContext("2d", { willReadFrequently: true }), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/** Small text stays legible at a lower quality, but not at a smaller size. */
function jpegOf(canvas) {
  let url;
  for (const quality of [0.85, 0.6, 0.4]) {
    url = canvas.toDataURL("image/jpeg", quality);
    if (url.length <= MAX_IMAGE_CHARS) return url;
  }
  const side = Math.max(canvas.width, canvas.height) * 0.9 * Math.sqrt(MAX_IMAGE_CHARS / url.length);
  return jpegOf(drawn(canvas, canvas.width, canvas.height, side));
}

/** A picture's file as the `image_url` of an `input_image` part: upright, and small enough for either transport. */
export async function imageUrlOf(file) {
  const bitmap = await createImageBitmap(file);
  try {
    return jpegOf(drawn(bitmap, bitmap.width, bitmap.height, MAX_IMAGE_SIDE));
  } finally {
    bitmap.close();
  }
}

/** The samples of an audio delta. */
export function samplesOf(base64) {
  return new Int16Array(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0)).buffer);
}
