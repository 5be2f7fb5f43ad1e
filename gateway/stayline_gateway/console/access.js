// For the pages that read from the API: the key, which is asked for once the server wants one, and the banner.

import { KeyError } from "./api.js";
import { Banner } from "./banner.js";

/** The page's elements, by id. */
export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
export const banner = new Banner(ui.alert);
export const key = () => ui.key.value.trim();

const clearers = [];

/** Have `clear` take all that a key has fetched off the page, when the key is edited or refused. */
export function onKeyGone(clear) {
  clearers.push(clear);
  ui.key.addEventListener("input", clear);
}

/** Show what goes wrong for as long as it does. */
export async function attempt(cause, action) {
  try {
    await action();
    banner.clear(cause);
  } catch (error) {
    if (error instanceof KeyError) clearers.forEach((clear) => clear());
    if (error instanceof KeyError && ui.keyField.hidden) {
      ui.keyField.hidden = false;
      ui.key.focus();
    }
    banner.show(cause, error.message);
  }
}

/** Call `refresh` now, and again and again while the page is in view. */
export async function keepFresh(refresh, everyMs) {
  while (true) {
    if (!document.hidden) await refresh();
    await new Promise((resolve) => {
      setTimeout(resolve, everyMs);
      document.onvisibilitychange = resolve;
    });
  }
}
