// The Agents page: one agent's figures over time, with its versions side by side. The address keeps what is chosen.

import { attempt, keepFresh, key, onKeyGone, ui } from "./access.js";
import { ask } from "./api.js";
import { Chart, COLOURS } from "./chart.js";
import { create, update } from "./dom.js";
import { chartsOf, comparisonOf } from "./figures.js";

const REFRESH_MS = 15_000;
const COMPARED_AT_FIRST = 3;
const FILTERS = ["agent", "period", "tests"];

const charts = [];
// The tenant's agents; the statistics that are shown; and the versions that the reader has picked, or null for the newest.
let [agents, statistics, picked] = [[], null, null];
// How many refreshes have begun. Only the latest may draw.
let refreshes = 0;

function statisticsPath() {
  const days = Number(ui.period.value);
  const since = new Date();
  if (days === 1) since.setHours(since.getHours() - 23);
  else since.setDate(since.getDate() - days + 1);
  const query = new URLSearchParams({
    created_after: Math.floor(since / 1000),
    bucket: days === 1 ? "hour" : days <= 30 ? "day" : "week",
    time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    test_calls: ui.tests.value,
  });
  return `v1/agents/${encodeURIComponent(ui.agent.value)}/statistics?${query}`;
}

async function refresh() {
  const number = ++refreshes;
  const { data } = await ask("v1/agents", key());
  if (number !== refreshes) return;
  listAgents(data);
  const fresh = data.length ? await ask(statisticsPath(), key()) : null;
  if (number !== refreshes) return;
  const hasChanged = JSON.stringify([data, fresh]) !== JSON.stringify([agents, statistics]);
  [agents, statistics] = [data, fresh];
  if (hasChanged || !fresh) draw();
}

function listAgents(listed) {
  const names = listed.map(({ name }) => name);
  if (`${names}` !== `${[...ui.agent.options].map(({ value }) => value)}`) {
    const wanted = ui.agent.value || new URLSearchParams(location.search).get("agent");
    ui.agent.replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
  }
  ui.filters.hidden = !names.length;
}

/** How much of the new calls a version gets now. */
function noteOn(version) {
  const { version: released, candidate } = agents.find(({ name }) => name === statistics.agent).release;
  if (version === candidate?.version) return `live, ${candidate.share}%`;
  return version === released ? (candidate ? `live, ${+(100 - candidate.share).toFixed(2)}%` : "live") : "";
}

function draw() {
  const hasCalls = Boolean(statistics?.total.calls);
  [ui.report.hidden, ui.compare.hidden] = [!hasCalls, !hasCalls || statistics.versions.length < 2];
  if (!statistics) ui.note.textContent = "There are no agents yet. Store one with “stayline agents push FILE”.";
  else if (!hasCalls) ui.note.textContent = "No call of this agent has ended in this period.";
  else ui.note.textContent = `Calls that have ended, by when they began, since ${new Date(statistics.created_after * 1000).toLocaleString()}.`;
  if (!hasCalls) return;

  const numbers = statistics.versions.map(({ version }) => version);
  const kept = numbers.filter((version) => picked?.includes(version));
  const compared = kept.length ? kept : numbers.slice(-COMPARED_AT_FIRST);
  drawChoice(numbers, compared);
  const versions = statistics.versions
    .filter(({ version }) => compared.includes(version))
    .map((each, colour) => ({ ...each, name: `v${each.version}`, colour, note: noteOn(each.version) }));
  update(ui.comparison, comparisonOf(statistics, versions));
  const drawn = chartsOf(statistics, versions);
  for (const chart of charts.splice(drawn.length)) chart.element.remove();
  while (charts.length < drawn.length) ui.report.append((charts[charts.length] = new Chart()).element);
  drawn.forEach((data, index) => charts[index].draw(data));
}

/** From one version up to one for each colour can be compared. */
function drawChoice(numbers, compared) {
  const boxes = () => [...ui.versions.querySelectorAll("input")];
  if (`${numbers}` !== `${boxes().map(({ value }) => value)}`) {
    ui.versions.replaceChildren(...numbers.map((value) => create("label", {}, create("input", { type: "checkbox", value }), `v${value}`)));
  }
  for (const box of boxes()) {
    box.checked = compared.includes(Number(box.value));
    box.disabled = compared.length === (box.checked ? 1 : COLOURS);
  }
}

ui.versions.onchange = (event) => {
  event.stopPropagation();
  picked = [...ui.versions.querySelectorAll(":checked")].map(({ value }) => Number(value));
  draw();
};
ui.filters.onchange = ui.key.onchange = ({ target }) => {
  if (target === ui.agent) picked = null;
  if (target !== ui.key) history.replaceState(null, "", `?${new URLSearchParams(FILTERS.map((name) => [name, ui[name].value]))}`);
  // What is shown must not pass for the figures of the new choice, should those fail to come.
  [statistics, ui.report.hidden, ui.compare.hidden, ui.note.textContent] = [null, true, true, "Loading…"];
  attempt("figures", refresh);
};
onKeyGone(() => {
  refreshes++;
  [agents, statistics, ui.note.textContent] = [[], null, ""];
  ui.filters.hidden = ui.report.hidden = ui.compare.hidden = true;
});

for (const [name, value] of new URLSearchParams(location.search)) {
  if (FILTERS.includes(name) && [...ui[name].options].some((option) => option.value === value)) ui[name].value = value;
}
keepFresh(() => attempt("figures", refresh), REFRESH_MS);
