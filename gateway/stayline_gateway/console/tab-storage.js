// Carries data over to the tab's next page. It is stored only between the two, so that a duplicated tab gets none.

/**
 * As the page goes, `save` gives versions of the data, from the fullest to the smallest, and the first that fits is stored.
 * `restore` gets that now, if the page before has left it, and when the Back button brings this page back.
 */
export function keepForNextPage(name, { save, restore }) {
  addEventListener("pagehide", (event) => store(name, save(event)));
  const takeUp = () => {
    const saved = takeStored(name);
    if (saved) restore(saved);
  };
  addEventListener("pageshow", takeUp);
  takeUp();
}

function store(name, versions) {
  for (const version of versions) {
    try {
      return sessionStorage.setItem(name, JSON.stringify(version));
    } catch {
      // The storage is full, or this page may not use it.
    }
  }
}

function takeStored(name) {
  try {
    const saved = JSON.parse(sessionStorage.getItem(name));
    sessionStorage.removeItem(name);
    return saved;
  } catch {
    return null; // A sandboxed page, or one whose cookies are blocked, has no storage.
  }
}
