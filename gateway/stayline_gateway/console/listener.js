// Plays both voices of a live call, over a sideband.

import { Speaker } from "./audio.js";
import { Call, samplesOf } from "./stayline.js";

/** Return the sideband. `onEnd` is called once it has closed, for whatever reason. */
export function listen(callId, apiKey, onEnd) {
  const [caller, assistant] = [new Speaker(), new Speaker()];
  const sideband = new Call({ url: new URL(".", location.href).href, apiKey, callId, audio: true });
  sideband.addEventListener("event", ({ detail: event }) => {
    if (event.type === "input_audio_buffer.delta") caller.play("caller", samplesOf(event.delta));
    if (event.type === "response.output_audio.delta") assistant.play(event.item_id, samplesOf(event.delta));
    if (event.type === "output_audio_buffer.cleared") assistant.stop();
  });
  sideband.addEventListener("state", () => {
    if (sideband.state !== "closed") return;
    for (const speaker of [caller, assistant]) speaker.close();
    onEnd(sideband.error);
  });
  return sideband;
}
