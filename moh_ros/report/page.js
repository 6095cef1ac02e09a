// Draws the plots, and ties the frames and the chunk inspector to one cursor. Recorded text goes in by textContent.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const config = { responsive: true, displayModeBar: false, showTips: false, doubleClick: false };
const [INK, BLUE, ORANGE, PALE, RED] = ["ink", "blue", "orange", "pale", "red"].map((name) => `var(--${name})`);
const SHADES = { waiting: "var(--yellow)", takeover: BLUE, fault: RED, emergency_stop: RED };
const [LABEL_LINES, MAX_LABELS, DRAG_PIXELS, LEAST_SECONDS] = [6, 60, 5, 0.02];
const lanes = {
  states: data.states.map(({ subject, reason, start, end }) => {
    const name = subject.replace("_", " ");
    const text = reason.startsWith(name) ? reason : [name, reason].filter(Boolean).join(": ");
    return { start, end, text, color: SHADES[subject] ?? "var(--grey)" };
  }),
  changes: data.changes.map(({ time, name, after }) => ({ start: time, end: time, text: `${name} → ${after}`, color: "var(--teal)" })),
};
const [strips, timeline] = [byId("strips"), byId("timeline")];
const { margin, font, hoverlabel, paper_bgcolor, plot_bgcolor } = data.timeline.layout;
let [now, pinned, playing, inspected] = [0, false, 0, -1];
let [start, end] = [0, data.seconds]; // The stretch in view.

const width = () => timeline.clientWidth - margin.l - margin.r;
const pixels = (time) => (width() * (time - start)) / (end - start);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const latest = (items, timeOf) => Math.max(0, items.findLastIndex((item) => timeOf(item) <= now));

// Plotly knows no CSS variables, so it gets their values in the present theme.
function plot(id, figure) {
  const theme = getComputedStyle(document.documentElement);
  const resolve = (key, value) => {
    const variable = typeof value === "string" && key !== "text" && value.match(/^var\((--[a-z-]+)\)$/);
    return variable ? theme.getPropertyValue(variable[1]) : value;
  };
  Plotly.react(id, { ...JSON.parse(JSON.stringify(figure, resolve)), config });
}

function nearestFrame({ frames }, time) {
  return frames.reduce((best, frame) => (Math.abs(frame[0] - time) < Math.abs(best[0] - time) ? frame : best), [Infinity]);
}

function drawFilms() {
  const count = Math.max(1, Math.round(width() / 76));
  const step = (end - start) / count;
  document.querySelectorAll(".film").forEach((strip, camera) => {
    const film = data.films[camera];
    const cells = Array.from({ length: count }, (_, cell) => {
      const middle = start + (cell + 0.5) * step;
      const [time, src] = nearestFrame(film, middle);
      if (Math.abs(time - middle) > Math.max(step / 2, film.spacing)) return document.createElement("span");
      return Object.assign(new Image(), { src, draggable: false, title: `${time.toFixed(2)} s` });
    });
    strip.replaceChildren(...cells);
  });
}

// Every mark gets a tick. Its label is whole, on the first free line, or else left to the tick's tooltip.
function drawLane(lane) {
  const marks = lanes[lane.dataset.lane].filter((mark) => mark.end >= start && mark.start <= end);
  const add = (tag, mark, fields) => {
    const element = lane.appendChild(Object.assign(document.createElement(tag), fields));
    Object.assign(element.style, { left: `${pixels(Math.max(mark.start, start))}px`, borderColor: mark.color });
    return element;
  };
  lane.replaceChildren();
  for (const mark of marks) add("i", mark, { title: mark.text });
  const urgent = marks.filter((mark) => mark.color === RED).reverse();
  const boxes = [];
  for (const mark of [...new Set([...urgent, ...marks.slice(-1), ...marks])].slice(0, MAX_LABELS)) {
    const [label, x] = [add("span", mark, { textContent: mark.text, className: "text" }), pixels(Math.max(mark.start, start))];
    label.style.maxWidth = `${Math.max(x, width() - x)}px`;
    const { width: wide, height } = label.getBoundingClientRect();
    const isFlipped = x + wide > width() + 0.5;
    const left = isFlipped ? x - wide + 2 : x;
    const near = boxes.filter((box) => box.left < left + wide && left < box.right);
    const isFree = (top) => near.every((box) => box.bottom <= top || top + height <= box.top);
    const top = Math.min(...[0, ...near.map((box) => box.bottom)].filter(isFree));
    if (top >= LABEL_LINES * parseFloat(getComputedStyle(label).lineHeight)) {
      label.remove();
      continue;
    }
    label.classList.toggle("flipped", isFlipped);
    Object.assign(label.style, { left: `${left}px`, top: `${top}px` });
    boxes.push({ left, right: left + wide, top, bottom: top + height });
  }
  lane.style.height = `${Math.max(0, ...boxes.map((box) => box.bottom))}px`;
}

function explain({ steps, limit, scores, threshold }) {
  if (steps === limit) return `${steps} steps, the most that the settings allow.`;
  const isOver = threshold !== null && scores?.[steps] >= threshold;
  return isOver ? `${steps} steps, since step ${steps + 1} is over the threshold.` : `${steps} steps.`;
}

function inspect(index) {
  inspected = index;
  const chunk = data.chunks[index];
  const values = chunk.scores ?? [];
  byId("chunk-title").textContent = `Chunk ${index * data.stride + 1} of ${data.count}, at ${chunk.time.toFixed(2)} s`;
  byId("chunk-text").textContent = explain(chunk);
  byId("chunk").hidden = !values.some(Boolean); // It was not recorded, or the model has one horizon.
  const edge = chunk.steps + 0.5;
  const cut = { type: "line", x0: edge, x1: edge, yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 1.5 } };
  const label = { text: "threshold", textposition: "end", yanchor: "bottom", font: { color: ORANGE } };
  const threshold = { type: "line", xref: "paper", x0: 0, x1: 1, y0: chunk.threshold, y1: chunk.threshold, label };
  threshold.line = { color: ORANGE, width: 1.5, dash: "dot" };
  const common = { font, hoverlabel, paper_bgcolor, plot_bgcolor, margin: { l: 52, r: 4, t: 4, b: 20 } };
  const xaxis = { fixedrange: true, showgrid: false, ticks: "", range: [0.5, (values.length || chunk.steps) + 0.5] };
  const color = values.map((_, step) => (step < chunk.steps ? BLUE : PALE));
  const bars = { type: "bar", x0: 1, y: values, marker: { color }, hovertemplate: "step %{x}: %{y:.4g}<extra></extra>" };
  const yaxis = { fixedrange: true, title: { text: "score", font }, gridcolor: "var(--well)" };
  yaxis.range = [0, 1.15 * Math.max(chunk.threshold, ...values) || 1];
  const shapes = chunk.threshold === null ? [cut] : [cut, threshold];
  if (!byId("chunk").hidden) plot("chunk", { data: [bars], layout: { ...common, bargap: 0.15, xaxis, yaxis, shapes } });
  if (!data.gate) return;
  const z = chunk.gate?.map((row) => row.map((weight) => weight || null));
  const axes = {
    xaxis: { ...xaxis, title: { text: "step", font, standoff: 4 } },
    yaxis: { ...data.gate.layout.yaxis, title: { text: "gate, by horizon", font } },
  };
  const layout = { ...common, margin: { ...common.margin, b: 34 }, ...axes, shapes: [cut] };
  plot("chunk-gate", { data: [{ ...data.gate.data[0], showscale: false, z }], layout });
}

function seek(time) {
  now = clamp(time, 0, data.seconds);
  Object.assign(byId("cursor"), { hidden: now < start || now > end, className: pinned ? "pinned" : "" });
  byId("cursor").style.left = `${margin.l + pixels(now)}px`;
  byId("unpin").disabled = !pinned;
  byId("seek").value = now;
  byId("clock").textContent = `${now.toFixed(2)} s`;
  document.querySelectorAll(".cameras img").forEach((image, camera) => {
    const { frames, spacing } = data.films[camera];
    const frame = frames[latest(frames, ([at]) => at)];
    if (frame) Object.assign(image, { src: frame[1], className: Math.abs(now - frame[0]) > 2 * spacing + 0.2 ? "stale" : "" });
  });
  const state = lanes.states.find((span) => span.start <= now && (now < span.end || span.end === data.seconds));
  const usual = now < data.firstStatus ? "no status yet" : "running";
  byId("state")?.replaceChildren(state?.text ?? usual);
  byId("state")?.classList.toggle("quiet", !state);
  const index = latest(data.chunks, (chunk) => chunk.time);
  if (data.chunks.length && index !== inspected) inspect(index);
}

// Shows `span` seconds, from as near to `from` as the bag allows.
function zoom(from, span) {
  span = clamp(span, Math.min(LEAST_SECONDS, data.seconds), data.seconds);
  start = clamp(from, 0, data.seconds - span);
  end = from >= data.seconds - span ? data.seconds : start + span;
  byId("zoom-out").disabled = span === data.seconds;
  Plotly.relayout(timeline, { "xaxis.range": [start, end] });
  drawStrips();
}

// Seeks, and brings the view along if need be, so that the cursor is at `share` of its width.
function follow(time, share) {
  seek(time);
  if (now < start || now > end) zoom(now - share * (end - start), end - start);
}

function pin(time) {
  pinned = true;
  play(false);
  follow(time, 0.5);
}

function unpin() {
  pinned = false;
  seek(now);
}

function play(on) {
  cancelAnimationFrame(playing);
  playing = 0;
  byId("play").textContent = on ? "Pause" : "Play";
  if (!on) return;
  const began = performance.now() / 1000 - (now < data.seconds ? now : 0);
  const advance = () => {
    follow(performance.now() / 1000 - began, 0);
    if (now < data.seconds) playing = requestAnimationFrame(advance);
    else play(false);
  };
  advance();
}

function drawStrips() {
  drawFilms();
  document.querySelectorAll(".lane").forEach(drawLane);
  seek(now);
}

function drawAll() {
  for (const axis of ["xaxis", "xaxis2"]) data.timeline.layout[axis].range = [start, end];
  for (const id of ["timeline", "gate", "ratios"]) if (data[id]) plot(id, data[id]);
  inspected = -1;
  drawStrips();
}

function pointedTime(event) {
  const share = (event.clientX - timeline.getBoundingClientRect().left - margin.l) / width();
  return start + clamp(share, 0, 1) * (end - start);
}

const across = { yref: "paper", y0: 0, y1: 1 };
data.timeline.layout.shapes = [
  ...lanes.states.map(({ start, end, color }) => (
    { ...across, type: "rect", x0: start, x1: end, fillcolor: color, opacity: 0.2, line: { width: 0 } }
  )),
  ...(lanes.changes.length > 20 ? [] : lanes.changes).map(({ start, color }) => (
    { ...across, type: "line", x0: start, x1: start, line: { color, width: 1, dash: "dot" } }
  )),
];
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
addEventListener("resize", drawStrips);

// The strips and the plot zoom as one, so Plotly sees the pointer move, for its tooltips, and never sees it press.
for (const type of ["mousedown", "touchstart"]) strips.addEventListener(type, (event) => event.stopPropagation(), true);
let [pressed, dragged, beforeClick] = [null, false, null];
function endDrag() {
  pressed = null;
  byId("selection").hidden = true;
}
strips.onpointerdown = (event) => {
  [pressed, dragged] = [event.button === 0 ? event : null, false];
  if (pressed) strips.setPointerCapture(event.pointerId);
};
strips.onpointermove = (event) => {
  if (!pinned && !playing) seek(pointedTime(event));
  if (!pressed) return;
  dragged = Math.abs(event.clientX - pressed.clientX) >= DRAG_PIXELS;
  const [from, to] = [pressed, event].map(pointedTime).map(pixels);
  byId("selection").hidden = !dragged;
  Object.assign(byId("selection").style, { left: `${margin.l + Math.min(from, to)}px`, width: `${Math.abs(to - from)}px` });
};
strips.onpointerup = (event) => {
  const [from, to] = [pressed ?? event, event].map(pointedTime);
  if (dragged && from !== to) zoom(Math.min(from, to), Math.abs(to - from));
  endDrag();
};
strips.onpointercancel = endDrag;
strips.onclick = (event) => {
  if (dragged || event.detail > 1) return;
  beforeClick = { now, pinned, playing };
  pin(pointedTime(event));
};
strips.ondblclick = () => { // Its first click was not meant to pin.
  ({ now, pinned } = beforeClick);
  zoom(0, data.seconds);
  play(beforeClick.playing);
};
addEventListener("keydown", (event) => event.key === "Escape" && unpin());
byId("unpin").onclick = unpin;
byId("zoom-out").onclick = () => zoom(0, data.seconds);
byId("seek").oninput = (event) => pin(Number(event.target.value));
byId("play").onclick = () => play(!playing);
for (const [id, by] of data.chunks.length ? [["previous", -1], ["next", 1]] : []) {
  byId(id).onclick = () => pin((data.chunks[inspected + by] ?? data.chunks[inspected]).time);
}
for (const button of document.querySelectorAll("[data-time]")) {
  button.onclick = () => {
    pin(Number(button.dataset.time));
    document.querySelector("main").scrollIntoView({ behavior: "smooth" });
  };
}
now = data.chunks[data.chunks.length >> 1]?.time ?? data.seconds / 2;
drawAll();
