// Users' text reaches the document only through `textContent`.
"use strict";

const { tabs, listings } = JSON.parse(document.getElementById("data").textContent);
const [canvas, panel, search] = ["canvas", "panel", "search"].map((id) => document.getElementById(id));
const MOST_RESULTS = 200;
const [LEGIBLE, READABLE] = [0.2, 0.65];  // as scales
const HELP = `Drag or scroll to move. Pinch, or scroll with Ctrl, to zoom.
Click a box for its details. Those that share a kernel with it turn purple.
The arrow keys follow its inputs and users, and the browser's Back retraces links.
↓ above a box names inputs that are too far off for an arrow.`;

let tab;
let selected = null;
let language = "loops";
let matches = [];

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

function button(text, onclick, ...children) {
  return Object.assign(element("button", text, ...children), { onclick });
}

function press(buttons, chosen) {
  for (const each of buttons) each.setAttribute("aria-pressed", each === chosen);
}

// The camera: `x` and `y` are the point of the picture that is at the middle of the canvas.

function look(x, y, scale = tab.camera.scale) {
  tab.camera = { x, y, scale };
  const [width, height] = [canvas.clientWidth / scale, canvas.clientHeight / scale];
  tab.svg.setAttribute("viewBox", `${x - width / 2} ${y - height / 2} ${width} ${height}`);
  // Laying out text is most of a browser's work, so only what can be read has any.
  const isNear = (box) => Math.abs(box.y - y) < height && Math.abs(box.x - x) < width + box.width;
  for (const box of tab.boxes) {
    const isLegible = scale > LEGIBLE && isNear(box);
    if (isLegible !== box.isLegible) box.element.classList.toggle("legible", isLegible);
    box.isLegible = isLegible;
  }
}

function pan(right, down) {
  const { x, y, scale } = tab.camera;
  look(x + right / scale, y + down / scale);
}

function fittingScale() {
  return Math.min(1, canvas.clientWidth / tab.width, canvas.clientHeight / tab.height);
}

// The point that is `right` and `down` from the middle stays where it is.
function zoom(factor, right = 0, down = 0) {
  const { x, y, scale } = tab.camera;
  const next = Math.min(4, Math.max(fittingScale() / 2, scale * factor));
  const shift = 1 / scale - 1 / next;
  look(x + right * shift, y + down * shift, next);
}

function lookAtStart() {
  const fits = tab.width * READABLE <= canvas.clientWidth;
  const scale = fits ? Math.min(1, canvas.clientWidth / tab.width) : 0.9;
  const top = fits ? null : tab.boxes.reduce((a, b) => (b.y < a.y ? b : a));
  look(fits ? tab.width / 2 : top.x, canvas.clientHeight / 2 / scale, scale);
}

// Where a box is in the picture, with `x` at its middle.
function bounds(group) {
  const { e: left, f: top } = group.parentNode.transform.baseVal[0].matrix;
  const read = (name) => +group.firstChild.getAttribute(name);
  const [x, y, width, height] = ["x", "y", "width", "height"].map(read);
  return { x: left + x + width / 2, y: top + y, width, height };
}

function lookAt({ x, y }) {
  look(x, y + 40, tab.camera.scale < READABLE ? 1 : tab.camera.scale);
}

// Selection and search

function mark(name, elements) {
  for (const each of tab.svg.querySelectorAll(`.${name}`)) each.classList.remove(name);
  for (const each of elements) each.classList.add(name);
}

function drawRemoteArrow(from, to) {
  const [start, bend] = [from.y + from.height, Math.max(from.x, to.x) + 400];
  const path = document.createElementNS(tab.svg.namespaceURI, "path");
  path.setAttribute("class", "remote");
  path.setAttribute("d", `M${from.x} ${start}C${bend} ${start} ${bend} ${to.y} ${to.x} ${to.y}`);
  tab.svg.append(path);
}

function select(box) {
  selected = box;
  for (const each of tab.svg.querySelectorAll(".remote")) each.remove();
  const ends = box && `[data-from="${box.number}"], [data-to="${box.number}"]`;
  const arrows = box ? [...tab.svg.querySelectorAll(ends)] : [];
  const groups = new Set(box?.groups);
  const fused = tab.boxes.filter((each) => each.groups.some((group) => groups.has(group)));
  mark("selected", box ? [box.element, ...arrows] : []);
  mark("fused", fused.map((each) => each.element));
  if (!box) return showOverview();
  const routed = new Set(arrows.flatMap(({ dataset }) => [+dataset.from, +dataset.to]));
  const remote = (numbers) => numbers.filter((n) => !routed.has(n)).map((n) => tab.boxes[n]);
  for (const source of remote(box.sources)) drawRemoteArrow(source, box);
  for (const user of remote(box.users)) drawRemoteArrow(box, user);
  showDetails(box);
}

function find() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const isMatch = (box) => words.length && words.every((word) => box.words.includes(word));
  matches = tab.boxes.filter(isMatch);
  mark("found", matches.map((box) => box.element));
}

// The address holds the tab and the box, so that the browser's history follows the links.

function go(...address) {
  if (location.hash === `#${address.join("/")}`) followAddress();
  else location.hash = address.join("/");
}

function followAddress() {
  const [index, number] = location.hash.slice(1).split("/");
  tab = tabs[parseInt(index)] ?? tabs[0];
  for (const each of tabs) each.svg.classList.toggle("shown", each === tab);
  press(tabs.map((each) => each.button), tab.button);
  const box = tab.boxes[parseInt(number)];
  find();
  select(box);
  if (tab.camera) pan(0, 0);
  else lookAtStart();
  if (box) lookAt(box);
}

// The side panel

function row([text, aside, link]) {
  const cells = [element("span", text), element("span", aside)];
  const made = link ? button("", () => go(...link), ...cells) : element("div", "", ...cells);
  made.className = "row";
  return made;
}

function showOverview() {
  if (!search.value.trim()) {
    const help = tab.boxes.length ? HELP.split("\n").map((line) => element("p", line)) : [];
    return panel.replaceChildren(element("h2", tab.title), element("p", tab.note), ...help);
  }
  const listed = matches.slice(0, MOST_RESULTS);
  panel.replaceChildren(
    element("h2", `${matches.length} found`, element("span", "Enter goes to the next")),
    ...listed.map((box) => row([box.title, box.name, [tab.index, box.number]])),
  );
}

function codeViewer(code) {
  const listing = element("pre", "");
  const choices = Object.keys(code).map((name) => button(name, () => show(name)));
  function show(name) {
    language = name;
    listing.textContent = listings[code[name]];
    press(choices, choices.find((each) => each.textContent === name));
  }
  show(language);
  return [element("nav", "", ...choices), listing];
}

function showDetails(box) {
  panel.replaceChildren(element("h2", box.title, element("span", box.name)));
  if (language in box.code) panel.append(...codeViewer(box.code));
  for (const [heading, rows] of Object.entries(box.sections)) {
    panel.append(element("h3", heading));
    for (const each of rows) panel.append(row(each));
  }
  panel.scrollTop = 0;
}

// Events

let dragged = 0;

canvas.onpointerdown = (start) => {
  let last = start;
  dragged = 0;
  window.onpointermove = (event) => {
    if (event.pointerId !== start.pointerId) return;
    const [right, down] = [last.clientX - event.clientX, last.clientY - event.clientY];
    dragged += Math.abs(right) + Math.abs(down);
    last = event;
    pan(right, down);
  };
  window.onpointerup = window.onpointercancel = () => (window.onpointermove = null);
};

canvas.onclick = (event) => {
  if (dragged > 4) return;
  const box = tab.boxes[event.target.closest("[data-box]")?.dataset.box];
  history.replaceState(null, "", box ? `#${tab.index}/${box.number}` : `#${tab.index}`);
  select(box);
};

canvas.onwheel = (event) => {
  event.preventDefault();
  const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
  if (!event.ctrlKey && !event.metaKey) return pan(event.deltaX * unit, event.deltaY * unit);
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const factor = Math.exp(-Math.max(-30, Math.min(30, event.deltaY * unit)) / 100);
  zoom(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
};

search.oninput = () => {
  find();
  select(null);
};

search.onkeydown = (event) => {
  if (event.key !== "Enter" || !matches.length) return;
  const at = matches.indexOf(selected);
  const next = event.shiftKey ? Math.max(at, 0) - 1 : (at + 1) % matches.length;
  go(tab.index, matches.at(next).number);
};

document.onkeydown = (event) => {
  if (event.target === search || event.ctrlKey || event.metaKey || event.altKey) return;
  const next = { ArrowUp: selected?.sources[0], ArrowDown: selected?.users[0] }[event.key];
  if (next !== undefined) go(tab.index, next);
  else if (event.key === "/") search.select();
  else if (event.key === "Escape") select(null);
  else return;
  event.preventDefault();
};

document.getElementById("zoom-in").onclick = () => zoom(1.4);
document.getElementById("zoom-out").onclick = () => zoom(1 / 1.4);
document.getElementById("fit").onclick = () => look(tab.width / 2, tab.height / 2, fittingScale());

tabs.forEach((each, index) => {
  const svg = canvas.children[index];
  const [width, height] = ["width", "height"].map((name) => +svg.getAttribute(name));
  Object.assign(each, { index, svg, width, height, button: button(each.title, () => go(index)) });
  document.getElementById("tabs").append(each.button);
  for (const group of svg.querySelectorAll("[data-box]")) {
    Object.assign(each.boxes[group.dataset.box], bounds(group), { element: group, isLegible: false });
  }
  each.boxes.forEach((box, number) => {
    const lines = (box.sections.Source ?? []).map(([text]) => text);
    Object.assign(box, { number, users: [], words: [box.words, ...lines].join(" ").toLowerCase() });
    for (const source of box.sources) each.boxes[source].users.push(number);
  });
});
window.onhashchange = followAddress;
followAddress();
new ResizeObserver(() => pan(0, 0)).observe(canvas);
