// Text from the run or from a person only ever goes into textContent.
const $ = id => document.getElementById(id);
const ROWS = 13, PRELOADED = 2, POLL_MS = 1000, OPEN = {verdict: null, name: null, note: ""};
const ORDERS = {
  line: () => 0,
  priority: (a, b) => (a.priority ?? 1e9) - (b.priority ?? 1e9),
  score: (a, b) => (a.score ?? 0) - (b.score ?? 0),
};

let findings = [], classes = [], shown = [], at = 0, version = null, choice = 0;
let saves = Promise.resolve(), unsaved = 0, preloaded = [];
const undoable = [];

const current = () => shown[at];
const stateOf = finding => finding.review.verdict ?? "open";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// The findings

async function load() {
  await saves;
  const before = saves;
  const [listing, stored] = await Promise.all([ask("findings"), ask("verdicts")]);
  const [content, verdicts] = await Promise.all([listing.json(), stored.json()]);
  if (saves !== before) return;  // A verdict given meanwhile would vanish. The next poll loads.
  const first = version === null, keep = current()?.ids[0] ?? location.hash.slice(1);
  version = Number(listing.headers.get("X-Version"));
  ({findings, classes} = content);
  for (const finding of findings) {
    const given = finding.ids.map(id => verdicts[id]).filter(Boolean);
    finding.saved = finding.review = given.sort((a, b) => b.time_s - a.time_s)[0] ?? OPEN;
  }
  document.title = $("title").textContent = `Review: ${content.name}`;
  const listed = new Set([...$("class").options].map(option => option.value));
  for (const name of new Set(findings.map(finding => finding.name))) {
    if (!listed.has(name)) $("class").add(new Option(name, name));
  }
  filter(keep, !first);
}

const withId = (list, id) => list.findIndex(finding => finding.ids.includes(id));

// With `always`, the finding `keep` stays on the page even if the filters now leave it out.
function filter(keep, always) {
  const [show, name] = [$("show").value, $("class").value];
  const wanted = finding => (show === "all" || stateOf(finding) === show)
    && (!name || finding.name === name);
  shown = findings.filter(finding => wanted(finding) || always && finding.ids.includes(keep));
  shown.sort(ORDERS[$("order").value]);
  const kept = withId(shown, keep);
  go(kept >= 0 ? kept : shown.findIndex(finding => stateOf(finding) === "open"));
}

function go(index) {
  at = Math.max(Math.min(index, shown.length - 1), 0);
  draw();
}

// Verdicts

function give(finding, changes) {
  const {verdict, name, note} = finding.review = {...finding.review, ...changes};
  const request = {
    method: "PUT",
    headers: {"Content-Type": "application/json"},
    body: JSON.stringify({verdict, name, note}),
  };
  unsaved++;
  saves = saves.then(async () => {  // One after the other, so that the last one given stands.
    try {
      finding.saved = await (await ask(`verdicts/${finding.ids[0]}`, request)).json();
      if (!findings.some(each => each.failed && each !== finding)) $("error").hidden = true;
      finding.failed = false;
    } catch (error) {
      finding.review = finding.saved;
      finding.failed = true;
      const ids = findings.filter(each => each.failed).map(each => each.ids[0]).join(", ");
      $("error").textContent = `Not saved: ${ids}. ${error.message}. `
        + "Check that `dmcep review` is running, and give these verdicts again.";
      $("error").hidden = false;
    }
    unsaved--;
    draw();
  });
}

function change(finding, changes) {
  const {verdict, name, note} = finding.review;
  undoable.push([finding.ids[0], {verdict, name, note}]);
  give(finding, changes);
}

function decide(verdict, name = null) {
  change(current(), {verdict, name});
  go(at + (verdict ? 1 : 0));
}

function undo() {
  const [id, review] = undoable.pop() ?? [];
  const finding = findings[withId(findings, id)];
  if (!finding) return;
  give(finding, review);
  if (shown.includes(finding)) go(shown.indexOf(finding));
  else filter(id, true);
}

function matchingClasses() {
  const text = $("search").value.trim().toLowerCase();
  const exact = name => name.toLowerCase() === text;
  return classes.filter(name => name.toLowerCase().includes(text)).sort((a, b) => exact(b) - exact(a));
}

function relabel(name) {
  $("relabel").close();
  document.activeElement.blur();
  if (name === current().name) decide("confirmed");
  else decide("relabelled", name);
}

// Drawing

function badge(finding) {
  const {verdict, name} = finding.review;
  return {className: `badge ${stateOf(finding)}`, textContent: name ? `now ${name}` : verdict ?? "open"};
}

const place = ({chainage_m, frame}) => chainage_m === undefined ? `frame ${frame}` : `${chainage_m.toFixed(2)} m`;

function pictures(finding) {
  return ["frame", "gray", "depth"].map(kind => element("img", {
    src: `findings/${finding.ids[0]}/${kind}.jpg`,
    alt: kind,
    onerror() { this.alt = `No ${kind} picture`; },
  }));
}

function draw() {
  const finding = current(), done = findings.filter(each => each.review.verdict).length;
  $("progress").textContent = `${done} of ${findings.length} reviewed.`;
  $("saving").textContent = unsaved ? "Saving…" : "";
  $("card").hidden = !finding;
  $("empty").hidden = Boolean(finding);
  $("empty").textContent = findings.length ? "No finding matches the filters." : "No findings.";
  const start = Math.max(Math.min(at - 3, shown.length - ROWS), 0);
  $("list").replaceChildren(...shown.slice(start, start + ROWS).map((each, row) => element("li",
    {onclick() { $("note").blur(); go(start + row); }, ariaCurrent: each === finding ? "true" : null},
    element("span", {textContent: `${place(each)} ${each.name}`}), element("span", badge(each)))));
  if (!finding) return;

  const [id] = finding.ids;
  $("name").textContent = finding.name;
  Object.assign($("verdict"), badge(finding));
  $("facts").textContent = [
    `${at + 1} of ${shown.length}`, id, place(finding),
    finding.score === undefined ? "a fastener is due here" : `score ${finding.score.toFixed(2)}`,
    ...["priority", "rail", "rail_side", "camera", "zone", "side"]
      .filter(key => key in finding).map(key => `${key.replace("rail_", "")} ${finding[key]}`),
  ].join(" · ");
  if (document.activeElement !== $("note")) $("note").value = finding.review.note;
  if ($("pictures").dataset.id !== id) {
    // New elements, so that the last finding's pictures never stand under this one's name.
    $("pictures").replaceChildren(...pictures(finding));
    $("pictures").dataset.id = id;
    preloaded = shown.slice(at + 1, at + 1 + PRELOADED).map(pictures);
    history.replaceState(null, "", `#${id}`);
  }
}

function drawChoices() {
  const names = matchingClasses();
  choice = Math.max(Math.min(choice, names.length - 1), 0);
  $("choices").replaceChildren(...names.map((name, row) => element("button",
    {textContent: name, onclick: () => relabel(name), ariaCurrent: row === choice ? "true" : null})));
}

// The live view

function drawStatus({running, fps, age_s, lines, alarms, cameras}) {
  const rate = fps === null ? "" : ` at ${fps.toFixed(1)} FPS`;
  const age = age_s > 5 ? `, as of ${age_s.toFixed(0)} s ago` : "";
  $("state").textContent = running ? `Running${rate}${age}` : "Not running";
  for (const [id, texts] of [["lines", lines], ["alarms", alarms]]) {
    if ($(id).textContent === texts.join("")) continue;
    $(id).replaceChildren(...texts.map(textContent => element("p", {textContent})));
  }
  $("cameras").hidden = !running;
  if (!running) return;
  cameras.forEach((name, index) => {
    const figure = $("cameras").children[index] ?? $("cameras").appendChild(element("figure", {},
      element("img", {alt: "The latest frame"}), element("figcaption", {textContent: name})));
    figure.firstChild.src = `latest?${new URLSearchParams({camera: name, at: Date.now()})}`;
  });
}

async function poll() {
  try {
    if (version === null) await load();
    if (!document.hidden) {
      const status = await (await ask("status")).json();
      drawStatus(status);
      if (status.version !== version) await load();
    }
  } catch (error) {
    $("state").textContent = `No answer from dmcep review: ${error.message}`;
  }
  setTimeout(poll, POLL_MS);
}

// Keys and buttons

const ACTIONS = {
  c: () => decide("confirmed"),
  r: () => decide("rejected"),
  o: () => decide(null),
  u: undo,
  n: () => $("note").focus(),
  l() {
    [$("search").value, choice] = ["", 0];
    drawChoices();
    $("relabel").showModal();
  },
  arrowleft: () => go(at - 1),
  arrowright: () => go(at + 1),
  arrowup: () => go(at - 1),
  arrowdown: () => go(at + 1),
  pageup: () => go(at - 100),
  pagedown: () => go(at + 100),
  home: () => go(0),
  end: () => go(shown.length),
};

addEventListener("keydown", event => {
  const key = event.key.toLowerCase(), busy = event.target.closest("input, select, dialog");
  if (busy || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(ACTIONS, key)) return;
  event.preventDefault();
  // A key that is held down must not give verdicts on findings that nobody has seen.
  if (current() && !(event.repeat && key.length === 1)) ACTIONS[key]();
});
for (const button of document.querySelectorAll("[data-key]")) {
  button.onclick = event => {
    $("note").blur();  // A tap does not, and the note would go to the next finding.
    if (event.detail) button.blur();  // Or Space would press it again.
    ACTIONS[button.dataset.key]();
  };
}
for (const select of document.querySelectorAll("#filters select")) {
  select.onchange = () => { select.blur(); filter(); };
}
$("note").onblur = () => {
  if (current() && $("note").value !== current().review.note) change(current(), {note: $("note").value});
};
$("note").onkeydown = event => {
  if (event.isComposing) return;
  if (event.key === "Escape") $("note").value = current().review.note;
  if (event.key === "Escape" || event.key === "Enter") $("note").blur();
};
$("search").oninput = () => { choice = 0; drawChoices(); };
$("search").onkeydown = event => {
  const step = {ArrowDown: 1, ArrowUp: -1}[event.key], name = matchingClasses()[choice];
  if (event.isComposing || !step && event.key !== "Enter") return;
  event.preventDefault();
  if (step) { choice += step; drawChoices(); }
  else if (name !== undefined) relabel(name);
};
addEventListener("hashchange", () => filter(location.hash.slice(1), true));
addEventListener("beforeunload", event => { if (unsaved) event.preventDefault(); });
poll();
