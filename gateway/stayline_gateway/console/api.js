// The console's HTTP requests. Every failure has a message for the user.

/** The API key is missing or wrong, so there is no use in trying again until it changes. */
export class KeyError extends Error {}

export async function ask(path, key, body = undefined) {
  // `fetch` would fail on such a header just as it does without a network.
  const [odd] = key.match(/[^ -~]/u) ?? [];
  if (odd) {
    const named = /[\p{C}\p{Z}]/u.test(odd) ? "an invisible character" : `the character ${odd}`;
    throw new KeyError(`The API key has ${named} in it. Paste the key alone, without quotes.`);
  }
  const headers = { "content-type": "application/json", authorization: `Bearer ${key}` };
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  const response = await fetch(path, { ...request, signal: AbortSignal.timeout(10_000) }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401) throw new KeyError(key ? "The server refuses that API key." : "This server needs an API key.");
  if (!response.ok) throw new Error(answer.error?.message ?? `The server answers with ${response.status}.`);
  return answer;
}
