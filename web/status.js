// Everything from the server goes into the page as text nodes: reasons quote what users wrote in their objects.

const REFRESH_MS = 2000;
const PATIENCE_MS = 12000;
const PAGE = 50;
const MOST_ROWS = 200;
const TONES = {
  Ready: "good", Processing: "calm", Waiting: "calm", Retrying: "warn", Failed: "bad",
  watching: "good", listing: "calm", failing: "bad",
  worker: "good", job: "good", standby: "calm", draining: "warn",
};

const $ = (selector) => document.querySelector(selector);
const count = (number) => number.toLocaleString("en");
let offset = 0;
let timer;
let request;
let shownAt;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Leaves alone what has not changed, and what someone has selected in order to copy it.
function fill(parent, ...children) {
  const fresh = parent.cloneNode(false);
  fresh.append(...children);
  const selection = getSelection();
  const selected = !selection.isCollapsed && parent.matches(".rows") && parent.contains(selection.anchorNode);
  if (!selected && !fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

function span(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.round(seconds)} s`;
}

// A column is its heading, its class, and how to get a row's cell.
const text = (heading, key, className = "") => [heading, className, (row) => row[key]];
const age = (heading, key = "age_seconds") => [heading, "number", (row) => span(row[key])];
const badge = (heading, key) => [heading, "", (row) => element("span", `badge ${TONES[row[key]] ?? ""}`, row[key])];
const number = (heading, key) => [
  heading, "number", (row) => element("span", row[key] ? TONES[key] ?? "" : "zero", count(row[key])),
];

function table(id, rows, columns, empty) {
  const line = (row) => element("tr", "", ...columns.map(([, kind, cell]) => element("td", kind, cell(row))));
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const body = element("tbody", "", ...rows.slice(0, MOST_ROWS).map(line));
  const parts = rows.length ? [element("table", "", element("thead", "", head), body)] : [];
  if (rows.length > MOST_ROWS) parts.push(element("p", "empty", `The JSON has ${count(rows.length - MOST_ROWS)} more.`));
  fill($(`#${id} .rows`), ...(parts.length ? parts : [element("p", "empty", empty)]));
}

function showVerdict(tone, verdict, problems) {
  $("#verdict").className = `badge ${tone}`;
  fill($("#verdict"), verdict);
  document.title = `${verdict} · ${$("#operator").textContent}`;
  fill($("#problems"), ...problems.map((problem) => element("li", "", problem)));
}

function showAway(verdict, problems) {
  showVerdict("bad", verdict, problems);
  $("main").classList.add("stale");
  $("#updated").textContent = shownAt ? `Out of date: these figures are from ${shownAt}` : "";
}

function showTrouble({total, matches, items}) {
  table("trouble", items, [
    text("Object", "name", "name"), text("Kind", "resource"), badge("State", "state"), age("For"),
    text("Reason", "reason", "prose"),
  ], total ? `No match among ${count(total)}.` : "Nothing waits or fails.");
  $("#pager").hidden = !matches;
  $("#range").textContent = `${count(offset + 1)}–${count(offset + items.length)} of ${count(matches)}`;
  $("#previous").disabled = offset === 0;
  $("#next").disabled = offset + PAGE >= matches;
}

function show(status) {
  const {queue, shards, problems} = status;
  const objects = Object.entries(status.objects).map(([resource, states]) => ({resource, ...states}));
  const total = (state) => objects.reduce((sum, row) => sum + row[state], 0);
  if (status.paused) showVerdict("warn", "Paused", problems);
  else if (problems.length) showVerdict("bad", "Needs attention", problems);
  else if (total("Failed") + total("Retrying")) showVerdict("warn", "Objects are failing", problems);
  else showVerdict("good", "Healthy", problems);

  const figure = (label, value, tone = "") => element("div", "", element("dt", "", label), element("dd", tone, value));
  fill(
    $("#figures"),
    figure("Due", count(queue.depth)),
    figure("Oldest due", queue.depth ? span(queue.oldest_due_seconds) : "–"),
    figure("In a pass", count(queue.locked)),
    figure("Due later", count(queue.scheduled)),
    ...["Ready", "Waiting", "Retrying", "Failed"].map((s) => figure(s, count(total(s)), total(s) ? TONES[s] : "zero")),
  );
  showTrouble(status.trouble);
  table("passes", status.passes, [
    text("Object", "name", "name"), text("Kind", "resource"), text("Handler", "handler", "name"),
    text("Worker", "worker", "name"), age("For"),
  ], "No pass is running.");
  table("objects", objects, [
    text("Kind", "resource"), ...["Ready", "Processing", "Waiting", "Retrying", "Failed"].map((s) => number(s, s)),
  ], "No kind is served.");
  table("watches", status.watches, [
    text("Kind", "resource"), ["Namespace", "", (watch) => watch.namespace || "all"], badge("State", "state"),
    age("Silent for", "silence_seconds"), text("Error", "error", "prose"),
  ], status.watcher ? "Nothing is watched yet." : "No watcher is active.");
  table("workers", status.workers, [
    text("Process", "id", "name"), badge("Role", "role"), text("Plan", "plan", "name"), number("Passes", "passes"),
    number("Threads", "threads"), number("Shards", "shards"), age("Up for"),
  ], "No worker holds a lease.");
  table("jobs", status.jobs, [
    text("Queue", "queue", "name"), number("Queued", "queued"), number("Started", "started"),
    number("Failed", "failed"), number("Workers", "workers"),
  ], "");
  $("#jobs").hidden = !status.jobs.length;
  $("#watcher").textContent = status.watcher ? `by ${status.watcher}` : "";
  const needed = shards.owned + shards.unowned;
  $("#shards").textContent = needed ? `${shards.owned} of ${needed} shards owned` : "";

  shownAt = new Date().toLocaleTimeString();
  $("#updated").textContent = `Updated ${shownAt}`;
  $("main").hidden = false;
  $("main").classList.remove("stale");
}

function filters() {
  return Object.entries({q: $("#search").value, state: $("#state").value}).filter(([, value]) => value);
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const ours = request = new AbortController();
  const deadline = setTimeout(() => ours.abort(), PATIENCE_MS);
  const query = new URLSearchParams([...filters(), ["offset", offset], ["limit", PAGE]]);
  const status = await fetch(`status.json?${query}`, {signal: ours.signal}).then((r) => r.json()).catch(() => null);
  clearTimeout(deadline);
  if (request !== ours) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (!status?.operator) return showAway("Unknown", [status?.error ?? "The web server does not answer."]);
  $("#operator").textContent = status.operator;
  if (!status.redis_up) return showAway("Redis is away", status.problems);
  if (offset && offset >= status.trouble.matches) return turnTo(status.trouble.matches - 1);
  show(status);
}

function turnTo(row) {
  offset = Math.max(Math.floor(row / PAGE), 0) * PAGE;
  if ($("#trouble .rows").contains(getSelection().anchorNode)) getSelection().removeAllRanges();
  $("#trouble .rows").scrollTop = 0;
  refresh();
}

function search() {
  history.replaceState(null, "", `?${new URLSearchParams(filters())}`); // so that a search can be passed on
  turnTo(0);
}

const given = new URLSearchParams(location.search);
$("#search").value = given.get("q") ?? "";
$("#state").value = given.get("state") ?? "";
$("#search").addEventListener("input", () => {
  clearTimeout(timer);
  request?.abort();
  request = null;
  timer = setTimeout(search, 150);
});
$("#state").addEventListener("change", search);
$("#previous").addEventListener("click", () => turnTo(offset - PAGE));
$("#next").addEventListener("click", () => turnTo(offset + PAGE));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
