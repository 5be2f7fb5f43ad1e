// What is wrong just now. Each cause has its own message, which goes when that cause does.

export class Banner {
  #element;
  #messages = new Map();

  constructor(element) {
    this.#element = element;
  }

  show(cause, text) {
    this.#messages.set(cause, text);
    this.#render();
  }

  clear(cause) {
    if (this.#messages.delete(cause)) this.#render();
  }

  #render() {
    const text = [...new Set(this.#messages.values())].join("\n");
    // A screen reader says the text again whenever it is set.
    if (text !== this.#element.textContent) this.#element.textContent = text;
  }
}
