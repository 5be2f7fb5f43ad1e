// The conversation on the page. What is said is inserted as text, never as HTML.

const MAX_LINES = 500;
const SPEAKERS = { user: "You", assistant: "Assistant", notice: "Notice" };
const DELIVERIES = { waiting: "sending…", failed: "not sent" };

export class Transcript {
  #list;
  #lines = new Map();

  constructor(list) {
    this.#list = list;
    // Keep the last line in view when the list is resized, as when a phone's keyboard comes up.
    new ResizeObserver(() => (list.scrollTop = list.scrollHeight)).observe(list);
  }

  /** The lines as plain data, which `replace` can restore. */
  get lines() {
    return [...this.#lines.values()].map(({ element, ...line }) => line);
  }

  /** The typed lines that the server does not have yet. */
  get unsent() {
    return this.lines.filter(({ delivery }) => delivery === "waiting");
  }

  /** Its id will be that of its item. */
  addTyped(text) {
    const id = `typed_${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
    this.set(id, { role: "user", text, delivery: "waiting" });
    return this.get(id);
  }

  replace(lines) {
    this.#lines.clear();
    this.#list.replaceChildren();
    for (const { id, ...fields } of lines) this.set(id, fields);
  }

  get(id) {
    return this.#lines.get(id);
  }

  /** Add a line, or change some of its fields: role, text, latencyMs, interrupted, delivery. */
  set(id, fields) {
    const list = this.#list;
    const isNew = !this.#lines.has(id);
    // Someone who has scrolled back is left there, until they speak again or something goes wrong.
    const follow = list.scrollHeight - list.scrollTop - list.clientHeight < 60 || (isNew && fields.role !== "assistant");
    if (isNew) {
      this.#lines.set(id, { id, text: "", element: list.appendChild(document.createElement("li")) });
      if (this.#lines.size > MAX_LINES) this.remove(this.#lines.keys().next().value);
    }
    const line = Object.assign(this.#lines.get(id), fields);
    const notes = [SPEAKERS[line.role]];
    if (line.latencyMs !== undefined) notes.push(`answered in ${(line.latencyMs / 1000).toFixed(2)} s`);
    if (line.interrupted) notes.push("interrupted");
    if (line.delivery) notes.push(DELIVERIES[line.delivery]);
    line.element.className = line.role;
    line.element.replaceChildren(textIn("small", notes.join(" · ")), textIn("p", line.text.trim() || "…"));
    if (follow) list.scrollTop = list.scrollHeight;
  }

  remove(id) {
    this.#lines.get(id)?.element.remove();
    this.#lines.delete(id);
  }

  notice(text) {
    this.set(`notice-${Date.now()}-${Math.random()}`, { role: "notice", text });
  }
}

function textIn(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

/** The transcript line for a conversation item. */
export function lineOf({ id, role, content }) {
  return { id, role, text: content.map((part) => part.transcript ?? part.text ?? "").join(" ") };
}
