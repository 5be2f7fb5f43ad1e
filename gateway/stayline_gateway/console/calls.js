// The Calls page: a list, and the call that the address names after its "#".

import { attempt, banner, keepFresh, key, ui } from "./access.js";
import { ask, download } from "./api.js";
import { update } from "./dom.js";
import { listen } from "./listener.js";
import { aboutOf, agentOf, imagesOf, linesOf, rowOf } from "./record.js";

const CALLS = "v1/realtime/calls";
const REFRESH_MS = 2000;

const chosenId = () => (/^#\w+$/.test(location.hash) ? location.hash.slice(1) : "");

// The calls that are listed, and the id after which older ones follow.
let [calls, olderAfter, hasPaged] = [[], null, false];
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

async function refreshList(after = "") {
  const query = filters();
  const page = await ask(`${CALLS}?${query}&after=${after}`, key());
  if (query !== filters()) return;
  const next = page.has_more ? page.last_id : null;
  if (after) [calls, olderAfter, hasPaged] = [[...calls, ...page.data], next, true];
  else if (hasPaged && next && calls.some(({ id }) => id === next)) calls = [...page.data, ...calls.slice(calls.findIndex(({ id }) => id === next) + 1)];
  else [calls, olderAfter, hasPaged] = [page.data, next, false];
  drawList();
}

function drawList() {
  const rows = [...new Map(calls.map((call) => [call.id, call])).values()].map(rowOf);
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
  own.record = record;
  const isPlayable = record.recording?.status === "ready";
  if (ui.about.textContent !== aboutOf(record)) ui.about.textContent = aboutOf(record);
  [ui.live.hidden, ui.load.hidden] = [record.status !== "live", !isPlayable];
  update(ui.ofAgent, agentOf(record));
  drawLines(own);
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

function choose() {
  shown.sideband?.hangUp();
  ui.player.pause();
  URL.revokeObjectURL(ui.player.src);
  shown.imageUrls?.forEach((url) => URL.revokeObjectURL(url));
  const last = shown.id;
  shown = { id: chosenId(), imageUrls: new Map() };
  [ui.call.hidden, ui.title.textContent, ui.about.textContent] = [!shown.id, shown.id, ""];
  ui.live.hidden = ui.load.hidden = ui.player.hidden = true;
  ui.lines.replaceChildren();
  ui.ofAgent.replaceChildren();
  for (const cause of ["action", "images"]) banner.clear(cause);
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
ui.more.onclick = () => attempt("list", () => refreshList(olderAfter));
ui.filters.onsubmit = (event) => event.preventDefault();
ui.filters.onchange = ui.key.onchange = () => {
  hasPaged = false;
  refresh();
};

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

const refresh = () => Promise.all([attempt("list", refreshList), attempt("call", refreshCall)]);

// The Agents page links here with these two in the address.
for (const name of ["agent", "outcome"]) ui[name].value = new URLSearchParams(location.search).get(name) ?? "";
addEventListener("hashchange", choose);
choose();
keepFresh(refresh, REFRESH_MS);
