// The conversation on the page. What is said is inserted as text, never as HTML.

import { create, isNearEnd, update } from "./dom.js";

const MAX_LINES = 500;
const SPEAKERS = { user: "You", assistant: "Assistant", notice: "Notice" };
// The roles of the lines that tell how an agent works.
const DETAILS = { tool: "Tool call", readBack: "Read-back", state: "State", handOff: "Hand-off", failure: "Failure" };
const IMAGES = { video: "What the model saw", upload: "Attached picture" };
const DELIVERIES = { waiting: "sending…", failed: "not sent" };

export class Transcript {
  #list;
  #showsLatency;
  #lines = new Map();
  // The pictures that the server has given, by their ids. They are not in the lines, which must fit a page's storage.
  #imageUrls = new Map();

  constructor(list, { showsLatency = true } = {}) {
    [this.#list, this.#showsLatency] = [list, showsLatency];
    // Keep the last line in view when the list is resized, as when a phone's keyboard comes up.
    new ResizeObserver(() => (list.scrollTop = list.scrollHeight)).observe(list);
    // And when a picture has loaded, unless the user had scrolled back.
    list.addEventListener("load", ({ target }) => isNearEnd(list, target.height) && (list.scrollTop = list.scrollHeight), { capture: true });
  }

  /** The lines as plain data, which `replace` can restore. Each of a line's `images` has a `source`, and an `id` or a `url`. */
  get lines() {
    return [...this.#list.children].map(({ dataset }) => this.#lines.get(dataset.id)).map(({ element, ...line }) => line);
  }

  /** The typed lines that the server does not have yet. */
  get unsent() {
    return this.lines.filter(({ delivery }) => delivery === "waiting");
  }

  /** Its id will be that of its item. */
  addTyped(text, imageUrl = "") {
    const id = `typed_${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
    this.set(id, { role: "user", text, images: imageUrl ? [{ source: "upload", url: imageUrl }] : [], delivery: "waiting" });
  }

  /** Whether the line has an image whose picture is not here. */
  lacksImage(id) {
    return Boolean(this.get(id)?.images?.some((image) => !image.url && !this.#imageUrls.has(image.id)));
  }

  /** Take the pictures of a retrieved item. */
  addImages({ content = [] }) {
    for (const { image_id: id, image_url: url } of content) if (url) this.#imageUrls.set(id, url);
    const lines = [...this.#lines.values()].filter(({ images }) => images?.length);
    const shown = new Set(lines.flatMap(({ images }) => images.map(({ id }) => id)));
    for (const id of this.#imageUrls.keys()) if (!shown.has(id)) this.#imageUrls.delete(id);
    for (const line of lines) this.#drawImages(line);
  }

  /** Mark the typed lines that wait as never sent. */
  giveUpUnsent() {
    for (const { id } of this.unsent) this.set(id, { delivery: "failed" });
  }

  replace(lines) {
    this.#lines.clear();
    this.#list.replaceChildren();
    for (const { id, ...fields } of lines) this.#write(id, fields, null);
  }

  /** Replace what was said. The typed lines that wait are kept, and so are the details, each after its line. */
  replaceSpoken(lines) {
    const [old, ids] = [this.lines, new Set(lines.map(({ id }) => id))];
    this.replace([...lines, ...this.unsent.filter(({ id }) => !ids.has(id))]);
    let previousId = null;
    for (const { id, ...fields } of old) {
      if (fields.role in DETAILS) this.insertAfter(previousId, id, fields);
      if (this.#lines.has(id)) previousId = id;
    }
  }

  get(id) {
    return this.#lines.get(id);
  }

  /** Add a line, or change some of its fields: role, text, images, result, status, latencyMs, interrupted, broken, delivery. */
  set(id, fields) {
    // What the server says now comes before the typed lines that it does not have yet.
    const isFromServer = !this.#lines.has(id) && isSpoken(fields) && !fields.delivery;
    this.#write(id, fields, isFromServer ? this.#list.querySelector("[data-waiting]") : null);
  }

  /** Add a line after another and after that one's details. If there is no such other, the line goes to the top. */
  insertAfter(previousId, id, fields) {
    const previous = this.#lines.get(previousId)?.element;
    let next = previous ? previous.nextElementSibling : this.#list.firstElementChild;
    while (next?.classList.contains("detail")) next = next.nextElementSibling;
    this.#write(id, fields, next);
  }

  notice(text) {
    this.set(`notice-${Date.now()}-${Math.random()}`, { role: "notice", text });
  }

  #write(id, fields, next) {
    const list = this.#list;
    const isNew = !this.#lines.has(id);
    // Someone who has scrolled back is left there, until they speak again or something goes wrong.
    const follow = isNearEnd(list) || (isNew && ["user", "notice"].includes(fields.role));
    if (isNew) {
      const element = list.insertBefore(create("li", {}, create("small"), create("div", { className: "images" }), create("p")), next);
      element.dataset.id = id;
      this.#lines.set(id, { id, text: "", element });
    }
    this.#draw(Object.assign(this.#lines.get(id), fields));
    if (this.#lines.size > MAX_LINES) {
      this.#lines.delete(list.firstElementChild.dataset.id);
      list.firstElementChild.remove();
    }
    if (follow) list.scrollTop = list.scrollHeight;
  }

  #draw({ element, role, text, images = [], result, status, latencyMs, interrupted, broken, delivery }) {
    const latency = this.#showsLatency && latencyMs !== undefined && `answered in ${(latencyMs / 1000).toFixed(2)} s`;
    const notes = [SPEAKERS[role] ?? DETAILS[role], status, latency, interrupted && "interrupted", broken && "partly lost", DELIVERIES[delivery]];
    const words = (text.trim() || "…") + (result === undefined ? "" : `\n→ ${result}`);
    element.className = role in DETAILS ? `${role} detail` : role;
    element.toggleAttribute("data-waiting", delivery === "waiting");
    extend(element.firstChild, notes.filter(Boolean).join(" · "));
    extend(element.lastChild, words);
    element.lastChild.hidden = !text.trim() && images.some(({ source }) => source === "upload");
    this.#drawImages({ element, images });
  }

  #drawImages({ element, images }) {
    const figures = images.map(({ id, url, source }) => figureOf(source, this.#imageUrls.get(id) ?? url));
    update(element.querySelector(".images"), figures);
  }
}

/** An image of a message, by the `source` of its part. Without a `src`, only its caption is shown. */
export function figureOf(source, src, note = "") {
  const caption = create("figcaption", {}, [IMAGES[source], note].filter(Boolean).join(" · "));
  return create("figure", {}, ...(src ? [create("img", { src, alt: "" })] : []), caption);
}

/** Set a text by adding to it where that is possible, since a screen reader says whatever is added. */
function extend(element, text) {
  if (!text.startsWith(element.textContent)) element.replaceChildren();
  if (text !== element.textContent) element.append(text.slice(element.textContent.length));
}

/** Whether a conversation item is something that the caller or the assistant has said. */
export function isSpoken(item) {
  return item.role === "user" || item.role === "assistant";
}

/** The transcript line for such an item. */
export function lineOf({ id, role, status, content }) {
  const text = content.map((part) => part.transcript ?? part.text ?? "").join(" ").trimEnd();
  const images = content.filter(({ type }) => type === "input_image").map(({ image_id: id, source }) => ({ id, source }));
  return { id, role, text, images, broken: role === "user" && status === "incomplete" };
}
