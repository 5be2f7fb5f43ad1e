// The Calls page: a list, and the call that the address names after its "#".

import { attempt, banner, keepFresh, key, onKeyGone, ui } from "./access.js";
import { ask, download } from "./api.js";
import { isNearEnd, update } from "./dom.js";
import { listen } from "./listener.js";
import { aboutOf, agentOf, imagesOf, linesOf, rowOf } from "./record.js";

const CALLS = "v1/realtime/calls";
const REFRESH_MS = 2000;
const FILTERS = ["status", "metadata", "agent", "outcome"];

const chosenId = () => (/^#\w+$/.test(location.hash) ? location.hash.slice(1) : "");

// The calls that are listed, and the id after which older ones follow.
let [calls, olderAfter] = [[], null];
// The changes of the list, one after another.
let listing = Promise.resolve();
// The call that is shown: its record, its pictures, its recording once that has been asked for, and a sideband that listens to it.
let shown = {};

/** Add a filter that is typed as `name=value`. */
function addPair(query, group, complaint) {
  const text = ui[group].value.trim();
  const [, name, value] = text.match(/^(.*?)\s*=\s*(.*)$/) ?? [];
  if (text && !name) throw new Error(complaint);
  if (name) query.set(`${group}[${name}]`, value);
}

function filters() {
  const [, agent, version = ""] = ui.agent.value.trim().match(/^(?:agent\/)?(.*?)(?:@(.*))?$/);
  const query = new URLSearchParams({ status: ui.status.value, agent, version });
  addPair(query, "metadata", "Metadata is searched as key=value.");
  addPair(query, "outcome", "An outcome is searched as field=value.");
  return query.toString();
}

/** Change the list by `change`, which is given a function that fetches the page after an id. */
function changeList(change) {
  const run = async () => {
    const [query, ownKey] = [filters(), key()];
    const changed = await change(async (after) => {
      const page = await ask(`${CALLS}?${query}&after=${after}`, ownKey);
      return [page.data, page.has_more ? page.last_id : null];
    });
    if (query !== filters() || ownKey !== key()) return;
    [calls, olderAfter] = changed;
    drawList();
  };
  return (listing = listing.then(() => attempt("list", run)));
}

async function withOlder(pageAfter) {
  const [older, next] = olderAfter ? await pageAfter(olderAfter) : [[], null];
  return [[...calls, ...older], next];
}

/** The list is fetched again as far as its last call that may still change. The calls below that are kept. */
async function refreshed(pageAfter) {
  const changing = calls.findLastIndex(({ status, outcome_status: outcome }) => status === "live" || outcome === "pending");
  const fresh = [];
  for (let after = ""; ; ) {
    const [page, next] = await pageAfter(after);
    fresh.push(...page);
    const reached = calls.findIndex(({ id }) => id === next);
    if (next && reached >= Math.max(changing, 0)) return [[...fresh, ...calls.slice(reached + 1)], olderAfter];
    // A page of calls that are all new may be followed by any number of others.
    const isKnown = page.some((call) => calls.some(({ id }) => id === call.id));
    if (!next || !isKnown) return [fresh, next];
    after = next;
  }
}

function drawList() {
  const rows = calls.map(rowOf);
  for (const { firstChild: link } of rows) if (link.hash === location.hash) link.ariaCurrent = "true";
  update(ui.list, rows);
  [ui.none.hidden, ui.more.hidden] = [Boolean(calls.length || olderAfter), !olderAfter];
}

async function refreshCall() {
  const own = shown;
  const { status, recording, outcome_status: outcome } = own.record ?? {};
  if (!own.id || (status === "ended" && ![recording?.status, outcome].includes("pending"))) return;
  const record = await ask(`${CALLS}/${own.id}`, key());
  if (own !== shown || (own.record?.status === "ended" && record.status === "live")) return;
  // A live call is followed, unless the reader has scrolled back.
  const follows = own.record ? own.record.status === "live" && isNearEnd(ui.call) : record.status === "live";
  own.record = record;
  const isPlayable = record.recording?.status === "ready";
  if (ui.about.textContent !== aboutOf(record)) ui.about.textContent = aboutOf(record);
  [ui.live.hidden, ui.load.hidden] = [record.status !== "live", !isPlayable];
  update(ui.ofAgent, agentOf(record));
  drawLines(own);
  if (follows) ui.call.scrollTop = ui.call.scrollHeight;
  own.fetching = Promise.resolve(own.fetching).then(() => attempt("images", () => fetchImages(own)));
}

function drawLines({ record, imageUrls }) {
  update(ui.lines, linesOf(record, record.recording?.status === "ready" && play, imageUrls));
}

/** An `img` cannot send the key, so each picture is fetched. */
async function fetchImages(own) {
  for (const { image_id: id, kept } of own.record.items.flatMap(imagesOf)) {
    if (!kept || own !== shown || own.imageUrls.has(id)) continue;
    const file = await download(`${CALLS}/${own.id}/images/${id}`, key());
    if (own !== shown) return;
    own.imageUrls.set(id, URL.createObjectURL(file));
    drawLines(own);
  }
}

/** Let go of all that belongs to the call that is shown, and begin anew with the one that the address names. */
function resetCall() {
  shown.sideband?.hangUp();
  ui.player.pause();
  URL.revokeObjectURL(ui.player.src);
  ui.player.removeAttribute("src");
  ui.player.load();
  shown.imageUrls?.forEach((url) => URL.revokeObjectURL(url));
  shown = { id: chosenId(), imageUrls: new Map() };
  [ui.call.hidden, ui.title.textContent, ui.about.textContent] = [!shown.id, shown.id, ""];
  ui.live.hidden = ui.load.hidden = ui.player.hidden = true;
  ui.lines.replaceChildren();
  ui.ofAgent.replaceChildren();
  for (const cause of ["action", "images"]) banner.clear(cause);
}

function clearList() {
  [calls, olderAfter, ui.more.hidden, ui.none.hidden] = [[], null, true, true];
  ui.list.replaceChildren();
}

function choose() {
  const last = shown.id;
  resetCall();
  drawList();
  (shown.id ? ui.title : ui.list.querySelector(`a[href="#${last}"]`))?.focus();
  attempt("call", refreshCall);
}

function play(seconds) {
  const own = shown;
  return attempt("action", async () => {
    // A player cannot send the key, so the file is fetched whole.
    own.recording ??= download(`${CALLS}/${own.id}/recording`, key());
    const file = await own.recording.catch((error) => {
      own.recording = null;
      throw error;
    });
    if (own !== shown) return;
    if (ui.player.hidden) {
      [ui.player.src, ui.player.hidden, ui.load.hidden] = [URL.createObjectURL(file), false, true];
      await new Promise((resolve) => (ui.player.onloadedmetadata = resolve));
    }
    ui.player.currentTime = seconds;
    await ui.player.play();
  });
}

ui.load.onclick = () => play(0).then(() => ui.player.focus());
ui.more.onclick = () => changeList(withOlder);
ui.filters.onsubmit = (event) => event.preventDefault();
ui.filters.onchange = () => {
  const query = new URLSearchParams(FILTERS.filter((name) => ui[name].value).map((name) => [name, ui[name].value]));
  history.replaceState(null, "", Object.assign(new URL(location), { search: query }));
  clearList();
  refresh();
};
ui.key.onchange = () => refresh();
onKeyGone(() => (resetCall(), clearList()));
ui.call.addEventListener("load", ({ target }) => shown.record?.status === "live" && isNearEnd(ui.call, target.height) && ui.call.scrollTo(0, ui.call.scrollHeight), { capture: true });

ui.listen.onclick = () => {
  const own = shown;
  if (own.sideband) return own.sideband.hangUp();
  ui.listen.ariaPressed = "true";
  own.sideband = listen(own.id, key(), (error) => {
    [own.sideband, ui.listen.ariaPressed] = [null, "false"];
    if (error) banner.show("action", error.message);
  });
};

ui.hangUp.onclick = () =>
  confirm("End this call for good?") &&
  attempt("action", async () => {
    await ask(`${CALLS}/${shown.id}/hangup`, key(), {});
    await refresh();
    ui.title.focus();
  });

const refresh = () => Promise.all([changeList(refreshed), attempt("call", refreshCall)]);

// The address keeps the filters, for a reload and for the links of the Agents page.
for (const name of FILTERS) ui[name].value = new URLSearchParams(location.search).get(name) ?? "";
addEventListener("hashchange", choose);
choose();
keepFresh(refresh, REFRESH_MS);
