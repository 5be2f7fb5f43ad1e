// Builds elements. A text among the children stays text.

export function create(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Have a button call `act`, but not for the second half of a double click or tap, which would undo the first. */
export function onSingleClick(button, act) {
  const DOUBLE_CLICK_MS = 600;
  button.addEventListener("click", (event) => {
    if (event.detail > 1 || button.getAttribute("aria-disabled") === "true") return;
    button.setAttribute("aria-disabled", true);
    setTimeout(() => button.removeAttribute("aria-disabled"), DOUBLE_CLICK_MS);
    act();
  });
}

/**
 * Change only the children that differ, so that a refresh takes away neither the focus nor a selection. Children are
 * matched by their `data-key` if they have one, and otherwise by their places.
 */
export function update(parent, children) {
  const keyOf = (child, index) => child.dataset.key ?? index;
  const olds = new Map([...parent.children].map((child, index) => [keyOf(child, index), child]));
  const keys = new Set(children.map(keyOf));
  for (const [key, old] of olds) if (!keys.has(key)) old.remove();
  children.forEach((child, index) => {
    const old = olds.get(keyOf(child, index));
    const hadFocus = old?.contains(document.activeElement);
    const kept = old?.isEqualNode(child) ? old : child;
    if (kept !== old) old?.remove();
    if (parent.children[index] !== kept) parent.insertBefore(kept, parent.children[index] ?? null);
    if (hadFocus && kept !== old) kept.querySelector("a, button")?.focus({ preventScroll: true });
  });
}

/** Whether an element is scrolled to its end, or nearly. */
export function isNearEnd(element, marginPx = 0) {
  return element.scrollHeight - element.scrollTop - element.clientHeight < 60 + marginPx;
}
