const byId = id => document.getElementById(id);
const {cards, route} = JSON.parse(byId("data").textContent);
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
};
const settled = each => each.priority === null || each.change === "gone";
const urgency = each => settled(each) ? 100 : each.priority;
const colour = priority =>
  priority === 100 ? "#868e96" : ["#a4133c", "#d9590d", "#8a7400"][priority - 1] ?? "#1f6feb";
const tag = (text, priority) => element("span", {
  className: "tag", style: priority ? `background: ${colour(priority)}; color: #fff` : ""}, text);

function card(each) {
  const pictures = each.pictures.map(([alt, src]) =>
    element("img", {alt, src, onerror() { this.remove(); }}));
  const verdict = each.relabelled ? `relabelled ${each.relabelled}` : each.verdict;
  const tags = [
    !settled(each) && tag(`priority ${each.priority}`, each.priority),
    ...[each.change, verdict].map(text => text && tag(text)),
  ].flatMap(made => made ? [" ", made] : []);
  return element("figure", {className: settled(each) ? "settled" : ""},
    element("div", {className: "pictures"}, ...pictures),
    element("figcaption", {},
      element("strong", {}, each.name), each.where && `, ${each.where}`,
      element("div", {}, element("code", {}, each.ids[0]), ...tags),
      each.note && element("div", {}, each.note),
      element("small", {}, each.details, !pictures.length && "; no picture kept")));
}

const filters = [
  ["Class", "name", "filter"], ["Priority", "priority"], ["Rail", "rail"], ["Change", "change"],
  ["Verdict", "verdict"],
].flatMap(([label, key, id]) => {
  const valueOf = each => String(each[key] ?? "none");
  const counts = new Map();
  for (const each of cards) counts.set(valueOf(each), (counts.get(valueOf(each)) ?? 0) + 1);
  if (!id && counts.size < 2) return [];
  const select = element("select", {id: id ?? key, onchange: choose},
    element("option", {}, `all (${cards.length})`),
    ...[...counts.keys()].sort().map(value =>
      element("option", {value}, `${value} (${counts.get(value)})`)));
  byId("order").parentNode.before(element("label", {}, `${label} `, select));
  return [each => !select.selectedIndex || valueOf(each) === select.value];
});

let filtered, chosen;
function choose() {
  const id = byId("search").value.trim().toUpperCase();
  filtered = cards.filter(each =>
    each.ids.some(own => own.includes(id)) && filters.every(passes => passes(each)));
  if (byId("order").selectedIndex) filtered.sort((a, b) => urgency(a) - urgency(b));
  list(filtered);
  if (route) draw();
}
function list(some) {
  chosen = some;
  byId("all").hidden = some === filtered;
  byId("list").replaceChildren();
  showMore();
}
function showMore() {
  const shown = byId("list").children.length;
  byId("list").append(...chosen.slice(shown, shown + 60).map(card));
  const left = chosen.length - byId("list").children.length;
  Object.assign(byId("more"), {textContent: `Show more (${left} left)`, hidden: !left});
}
byId("order").onchange = byId("search").oninput = choose;
byId("more").onclick = showMore;
byId("all").onclick = () => list(filtered);

const DOT_PX = 5;
let view = null;  // Its middle in metres, and its pixels per metre. Null shows the whole route.
function shape(name, attributes, ...children) {
  const made = document.createElementNS(byId("map").namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}
function wholeRoute(width, height) {
  const points = route.strokes.flatMap(([, each]) => each);
  const [east, north] = [0, 1].map(axis => points.reduce(
    ([low, high], at) => [Math.min(low, at[axis]), Math.max(high, at[axis])], [1e9, -1e9]));
  return {
    east: (east[0] + east[1]) / 2, north: (north[0] + north[1]) / 2,
    scale: Math.min((width - 90) / (east[1] - east[0] + 1), (height - 70) / (north[1] - north[0] + 1)),
  };
}
function draw() {
  const map = byId("map"), {width, height} = map.getBoundingClientRect();
  const {east, north, scale} = view ?? wholeRoute(width, height);
  const pixels = at => [width / 2 + (at[0] - east) * scale, height / 2 - (at[1] - north) * scale];
  const zoom = (x, y) => {
    view = {east: east + x / scale, north: north - y / scale, scale: Math.min(3 * scale, 60)};
    draw();
  };
  const strokes = route.strokes.map(([inspected, points]) => shape("polyline", {
    points: points.map(pixels).join(" "), fill: "none", "stroke-linecap": "square",
    stroke: inspected ? "#495057" : "#ff5c5c", "stroke-width": inspected ? 2 : 6,
    class: inspected ? "rail" : "gap"}));
  // Dots that would hide each other are drawn as one, in the colour of the most urgent.
  const cells = new Map();
  for (const each of filtered) {
    const [x, y] = each.at ? pixels(each.at) : [-1, -1];
    if (x < 0 || y < 0 || x > width || y > height) continue;
    const key = `${Math.round(x / DOT_PX)} ${Math.round(y / DOT_PX)}`;
    if (!cells.has(key)) cells.set(key, []);
    cells.get(key).push(each);
  }
  const groups = [...cells.values()].map(group => group.sort((a, b) => urgency(a) - urgency(b)));
  const dots = groups.sort((a, b) => urgency(b[0]) - urgency(a[0])).map(group => {
    const [first] = group, [cx, cy] = pixels(first.at);
    const tip = `${first.name}, ${first.where}${group[1] ? `, and ${group.length - 1} more` : ""}`;
    const dot = shape("circle", {cx, cy, r: DOT_PX, fill: colour(urgency(first)), stroke: "#fff"},
      shape("title", {}, tip));
    dot.onclick = event => {
      event.stopPropagation();
      list(group);
      byId("findings").scrollIntoView();
    };
    return dot;
  });
  const labels = route.labels.map(([text, at]) => {
    const [x, y] = pixels(at);
    return shape("text", {x, y: y - 14 - 1.2 * scale, "text-anchor": "middle", stroke: "#f4f6f8",
      "stroke-width": 3, "paint-order": "stroke"}, text);
  });
  const barM = 10 ** Math.floor(Math.log10(width / 3 / scale));
  map.replaceChildren(...strokes, ...labels, ...dots,
    shape("path", {d: `M 12 ${height - 17} v 5 h ${barM * scale} v -5`, fill: "none", stroke: "#000"}),
    shape("text", {x: 12, y: height - 22}, barM < 1000 ? `${barM} m` : `${barM / 1000} km`));
  map.onclick = event => {
    const box = map.getBoundingClientRect();
    zoom(event.clientX - box.left - width / 2, event.clientY - box.top - height / 2);
  };
  byId("closer").onclick = () => zoom(0, 0);
}
if (route) {
  const priorities = [...new Set(cards.map(urgency))].sort((a, b) => a - b);
  byId("legend").append(...priorities.flatMap(each =>
    [tag(each === 100 ? "rejected, sound or gone" : `priority ${each}`, each), " "]));
  byId("whole").onclick = () => { view = null; draw(); };
  onresize = draw;
}
choose();
