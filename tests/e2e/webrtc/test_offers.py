"""Whatever sections Chromium's offer has, and in whatever order, the call connects and is heard both ways."""

from stayline_cli.chaos import tones
from tests.support.calls import KEY
from tests.support.clients.browser import DEVICES, chromium, speak, until, until_word

CONNECT = """async ([bundlePolicy, sections, key]) => {
  window.peer?.close();
  const peer = (window.peer = new RTCPeerConnection({ bundlePolicy }));
  const [track] = (await navigator.mediaDevices.getUserMedia({ audio: true })).getTracks();
  window.events = [];
  const add = {
    audio: () => peer.addTransceiver(track),
    microphone: () => peer.addTransceiver(track, { direction: "sendonly" }),
    speaker: () => peer.addTransceiver("audio", { direction: "recvonly" }),
    spare: () => peer.addTransceiver("audio"),
    video: () => peer.addTransceiver("video"),
    camera: () => peer.addTransceiver(document.createElement("canvas").captureStream().getTracks()[0]),
    data: () => (peer.createDataChannel("oai-events").onmessage = ({ data }) => events.push(JSON.parse(data).type)),
    // Otherwise a data channel's section is always the last.
    offer: () => peer.setLocalDescription(),
    stop: () => peer.getTransceivers()[0].stop(),
  };
  for (const section of sections.split(" ")) await add[section]();
  peer.ontrack = ({ track }) => Object.assign(new Audio(), { srcObject: new MediaStream([track]) }).play();
  await peer.setLocalDescription(await peer.createOffer());
  const headers = { "Content-Type": "application/sdp", Authorization: `Bearer ${key}` };
  const answer = await fetch("/v1/realtime/calls", { method: "POST", headers, body: peer.localDescription.sdp });
  if (!answer.ok) throw new Error(await answer.text());
  await peer.setRemoteDescription({ type: "answer", sdp: await answer.text() });
}"""
SECTIONS = [
    "video audio data",
    "camera video video video video video audio data",
    "data offer video audio",
    "audio spare video data",
    "speaker microphone data",
    "video audio data offer stop",
]


async def test_each_order_of_sections_connects_under_each_bundle_policy(stack):
    async with chromium() as browser:
        page = await browser.new_page()
        await page.add_init_script(DEVICES)
        await page.goto(f"{stack.gateways[0].http}/healthz")
        word = 0
        for policy in ("max-bundle", "balanced", "max-compat"):
            for sections in SECTIONS:
                print(policy, sections)
                await page.evaluate(CONNECT, [policy, sections, KEY])
                await until(page, "events.includes('session.created')")
                if policy == "max-bundle":
                    word += 2
                    await speak(page, tones.say(range(word - 1, word + 1)))
                    await until_word(page, word)
