// All that an app on `@openai/agents-realtime` must add for its call to outlive a gateway or a change of network.

const SILENCE_MS = 500; // A gateway sends 50 packets a second, even of silence.
const CONNECT_MS = 3000;
const FINAL_ERRORS = ["call_hung_up", "session_replaced"];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Use it in place of `session.connect`. It returns the function to use in place of `session.close`. */
export async function connect(session, { url, apiKey }) {
  const { transport } = session;
  let [token, lastSeq, isOver] = [null, 0, false];
  const close = () => {
    isOver = true;
    session.close();
  };
  transport.on("*", (event) => {
    token = event.resume_token ?? token;
    lastSeq = event.server_event_seq ?? lastSeq;
    if (event.type === "session.closed" || FINAL_ERRORS.includes(event.error?.code)) close();
  });

  // `session.connect` would forget the history and go back to the first agent, so only the transport connects again.
  async function resume() {
    const { currentAgent, options } = session;
    const initialSessionConfig = await session.constructor.computeInitialSessionConfig(currentAgent, { config: options.config });
    if (isOver) return;
    transport.close();
    const giveUp = setTimeout(() => transport.close(), CONNECT_MS);
    try {
      await transport.connect({ apiKey, initialSessionConfig, url: `${url}?resume_token=${token}&last_seq=${lastSeq}` });
    } catch (error) {
      if (/status 4(?!29)/.test(error.message)) close();
    }
    clearTimeout(giveUp);
  }

  async function watch() {
    let [count, changedAt] = [0, Date.now()];
    for (; !isOver; await sleep(100)) {
      const reports = [...((await transport.connectionState.peerConnection?.getStats())?.values() ?? [])];
      const received = reports.find(({ type }) => type === "inbound-rtp")?.packetsReceived ?? count;
      if (received === count && Date.now() - changedAt < SILENCE_MS) continue;
      if (received === count) await resume();
      [count, changedAt] = [received, Date.now()];
    }
  }

  await session.connect({ url, apiKey });
  watch();
  return close;
}
