// Draws the arena on a canvas, since a plan may have 100,000 buffers. Anything that comes from the
// model is set as text, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const margin = { left: 68, right: 6, top: 6, bottom: 20 };
const maxListed = 40;

let entry; // With its buffers as objects, and the bytes that are live at each launch.
let view; // The launches from `start` to `end`, and the offsets from `low` to `high`.
let moment; // The launch whose tensors are listed.
let selected = null;
let hovered = null;
let picture = null; // The arena as last drawn, so that hovering need not draw it again.
let isScheduled = false;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function swatch(kind) {
  const made = element("span", "swatch");
  made.style.background = `var(--${kind.key})`;
  return made;
}

// Rounds up, as the report does.
function size(bytes) {
  const units = ["KiB", "MiB", "GiB", "TiB"];
  const power = units.findLastIndex((_, n) => bytes >= 1024 ** (n + 1));
  if (power < 0) return `${Math.round(bytes)} B`;
  return `${(Math.ceil((10 * bytes) / 1024 ** (power + 1)) / 10).toFixed(1)} ${units[power]}`;
}

function readEntry(raw) {
  const tensors = raw.tensors.map((row) => {
    const [title, type, ...reasons] = row.map((number) => data.texts[number]);
    return { title, type, reasons, matches: true };
  });
  const buffers = raw.buffers.map(([start, end, offset, bytes, kind, tensor]) => (
    { start, end, offset, bytes, kind: data.kinds[kind], tensor: tensors[tensor] }));
  const byKind = new Map();
  const live = new Float64Array(raw.launches + 1);
  for (const buffer of buffers) {
    if (!byKind.has(buffer.kind)) byKind.set(buffer.kind, []);
    byKind.get(buffer.kind).push(buffer);
    live[buffer.start] += buffer.bytes;
    live[buffer.end] -= buffer.bytes;
  }
  for (let launch = 1; launch < live.length; ++launch) live[launch] += live[launch - 1];
  return { ...raw, tensors, buffers, byKind, live };
}

// ---- Drawing -----------------------------------------------------------------------------------

function frameOf(canvas, bottom = margin.bottom) {
  const width = Math.max(1, canvas.clientWidth - margin.left - margin.right);
  const height = Math.max(1, canvas.clientHeight - margin.top - bottom);
  const perLaunch = width / (view.end - view.start);
  const perByte = height / (view.high - view.low);
  return {
    width, height, perLaunch, perByte,
    x: (launch) => margin.left + (launch - view.start) * perLaunch,
    y: (offset) => margin.top + height - (offset - view.low) * perByte,
    launchAt: (x) => view.start + (x - margin.left) / perLaunch,
    offsetAt: (y) => view.low + (margin.top + height - y) / perByte,
  };
}

function clearedPen(canvas, like = canvas) {
  canvas.width = Math.max(1, like.clientWidth * devicePixelRatio);
  canvas.height = Math.max(1, like.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  return pen;
}

function clipTo(pen, frame) {
  pen.beginPath();
  pen.rect(margin.left, margin.top, frame.width, frame.height);
  pen.clip();
}

// Up to `most` multiples of a power of `base`, or of twice or five times one of ten.
function ticks(from, to, most, base) {
  let step = base ** Math.max(0, Math.floor(Math.log((to - from) / most) / Math.log(base)));
  step *= [1, 2, ...(base === 10 ? [5, 10] : [])].find((n) => (to - from) / (step * n) <= most) ?? 1;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, n) => (first + n) * step);
}

function drawAxes(pen, frame) {
  const [rule, faint] = [colour("rule"), colour("faint")];
  pen.textAlign = "right";
  for (const offset of ticks(view.low, view.high, frame.height / 36, 2)) {
    pen.fillStyle = rule;
    pen.fillRect(margin.left, Math.round(frame.y(offset)), frame.width, 1);
    pen.fillStyle = faint;
    pen.fillText(size(offset), margin.left - 6, frame.y(offset) + 4);
  }
  pen.fillStyle = faint;
  pen.fillText("launch", margin.left - 20, margin.top + frame.height + 16);
  pen.textAlign = "center";
  for (const launch of ticks(view.start, view.end, frame.width / 80, 10))
    pen.fillText(launch.toLocaleString("en"), frame.x(launch), margin.top + frame.height + 16);
}

// In whole pixels, which draw fastest: at least one each way, and with a gap from its neighbours
// where there is room for one.
function boxOf(buffer, frame) {
  const shrink = (length) => (length > 4 ? length - 1 : Math.max(1, length));
  const x = Math.round(frame.x(buffer.start));
  const y = Math.round(frame.y(buffer.offset + buffer.bytes));
  return [x, y, shrink(Math.round(frame.x(buffer.end)) - x),
          shrink(Math.round(frame.y(buffer.offset)) - y)];
}

function isInView(buffer) {
  return buffer.end > view.start && buffer.start < view.end &&
         buffer.offset + buffer.bytes > view.low && buffer.offset < view.high;
}

function drawPicture(frame) {
  picture = document.createElement("canvas");
  const pen = clearedPen(picture, byId("arena"));
  drawAxes(pen, frame);
  clipTo(pen, frame);
  const roomy = [];
  for (const matches of [false, true])
    for (const [kind, buffers] of entry.byKind) {
      pen.globalAlpha = matches ? 1 : 0.14;
      pen.fillStyle = colour(kind.key);
      for (const buffer of buffers) {
        if (buffer.tensor.matches !== matches || !isInView(buffer)) continue;
        const box = boxOf(buffer, frame);
        pen.fillRect(box[0], box[1], box[2], box[3]);
        if (matches && box[2] > 70 && box[3] > 13) roomy.push([buffer, box]);
      }
    }
  pen.textAlign = "left";
  for (const [buffer, [x, y, width, height]] of roomy) {
    pen.save();
    pen.beginPath();
    pen.rect(x, y, width - 3, height);
    pen.clip();
    pen.fillStyle = buffer.kind.key === "temporary" ? "#1c2330" : "#ffffff";
    pen.fillText(buffer.tensor.title, Math.max(x, margin.left) + 4, Math.max(y, margin.top) + 11);
    pen.restore();
  }
}

function drawMarks(pen, frame) {
  for (const [launch, name] of [[moment, "ink"], [entry.peak, "peak"]]) {
    pen.fillStyle = colour(name);
    pen.fillRect(Math.round(frame.x(launch + 0.5)), margin.top, 1, frame.height);
  }
}

function drawArena() {
  const canvas = byId("arena");
  const frame = frameOf(canvas);
  if (!picture) drawPicture(frame);
  const pen = clearedPen(canvas);
  pen.drawImage(picture, 0, 0, canvas.clientWidth, canvas.clientHeight);
  clipTo(pen, frame);
  drawMarks(pen, frame);
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 2;
  for (const buffer of [selected, hovered]) if (buffer) pen.strokeRect(...boxOf(buffer, frame));
}

function drawLive() {
  const frame = frameOf(byId("live"), 4);
  const pen = clearedPen(byId("live"));
  const most = entry.live[entry.peak] || 1;
  const room = frame.height - 14;
  pen.fillStyle = colour("faint");
  pen.textAlign = "right";
  pen.fillText("live", margin.left - 6, margin.top + frame.height);
  clipTo(pen, frame);
  pen.fillStyle = colour("frozen");
  for (let x = margin.left; x < margin.left + frame.width; ++x) {
    const first = Math.floor(frame.launchAt(x));
    const end = Math.max(first + 1, Math.ceil(frame.launchAt(x + 1)));
    const height = (room * entry.live.subarray(first, end).reduce((a, b) => Math.max(a, b), 0)) / most;
    pen.fillRect(x, margin.top + frame.height - height, 1, height);
  }
  drawMarks(pen, frame);
  const x = frame.x(entry.peak + 0.5);
  const isOnLeft = x < margin.left + frame.width / 2;
  pen.textAlign = isOnLeft ? "left" : "right";
  pen.fillText(`peak: ${size(entry.live[entry.peak])}`, x + (isOnLeft ? 5 : -4), margin.top + 9);
}

function redraw({ anew = false } = {}) {
  if (anew) picture = null;
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(() => {
    isScheduled = false;
    drawArena();
    drawLive();
  });
}

// ---- The panel ---------------------------------------------------------------------------------

function describe(buffer) {
  const { title, type } = buffer.tensor;
  const facts = [size(buffer.bytes), buffer.kind.key, type].filter(Boolean).join(", ");
  return [element("h2", "", swatch(buffer.kind), title || "(unnamed)"), element("div", "", facts),
          element("div", "faint",
                  `launches ${buffer.start} to ${buffer.end - 1}, at offset ${size(buffer.offset)}`)];
}

function select(buffer) {
  selected = buffer;
  const reasons = (buffer?.tensor.reasons ?? []).map((reason) => {
    const cut = reason.indexOf(":") + 1;
    return element("p", "", element("b", "", reason.slice(0, cut)), reason.slice(cut));
  });
  byId("why").replaceChildren(...(buffer ? describe(buffer) : []), ...reasons);
  byId("why").parentElement.scrollTop = 0;
  redraw();
}

const isLiveAt = (buffer, launch) => buffer.start <= launch && launch < buffer.end;

// What a search has found, or else what is live at the chosen moment.
function updateList() {
  const isSearching = byId("search").value.trim() !== "";
  const seen = new Set();
  const buffers = entry.buffers
    .filter((buffer) => (isSearching ? buffer.tensor.matches : isLiveAt(buffer, moment)))
    .sort((a, b) => b.bytes - a.bytes || a.start - b.start)
    .filter((buffer) => !isSearching || (!seen.has(buffer.tensor) && seen.add(buffer.tensor)));
  const when = moment === entry.peak ? "the peak" : `launch ${moment}`;
  byId("listed").textContent =
    isSearching ? "The largest found" : `Live at ${when}: ${size(entry.live[moment] ?? 0)}`;
  byId("list").replaceChildren(...buffers.slice(0, maxListed).map((buffer) => {
    const button = element("button", "", swatch(buffer.kind), element("b", "", size(buffer.bytes)),
                           buffer.tensor.title);
    button.onclick = () => {
      if (!isInView(buffer)) showAll();
      select(buffer);
    };
    return element("li", "", button);
  }));
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const tensor of entry.tensors) {
    const text = `${tensor.title} ${tensor.type}`.toLowerCase();
    tensor.matches = words.every((word) => text.includes(word));
  }
  const found = entry.buffers.filter((buffer) => buffer.tensor.matches);
  const atPeak = found.reduce((sum, b) => sum + (isLiveAt(b, entry.peak) ? b.bytes : 0), 0);
  const count = `${found.length.toLocaleString("en")} buffer${found.length === 1 ? "" : "s"}`;
  byId("found").textContent = words.length ? `${count}, ${size(atPeak)} at the peak` : count;
  updateList();
  redraw({ anew: true });
}

// ---- Moving about ------------------------------------------------------------------------------

function setView(start, launches, low, bytes) {
  const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
  const [allLaunches, allBytes] = [Math.max(1, entry.launches), Math.max(64, entry.arena)];
  launches = clamp(launches, 1, allLaunches);
  bytes = clamp(bytes, 64, allBytes);
  start = clamp(start, 0, allLaunches - launches);
  low = clamp(low, 0, allBytes - bytes);
  view = { start, end: start + launches, low, high: low + bytes };
  redraw({ anew: true });
}

function showAll() {
  setView(0, Infinity, 0, Infinity);
}

// The buffer under the pointer, or else the nearest within two pixels: some are thinner than that.
function bufferAt(event) {
  const frame = frameOf(byId("arena"));
  const [launch, offset] = [frame.launchAt(event.offsetX), frame.offsetAt(event.offsetY)];
  let [nearest, least] = [null, 2];
  for (const buffer of entry.buffers) {
    const distance = Math.max(
      Math.max(buffer.start - launch, launch - buffer.end) * frame.perLaunch,
      Math.max(buffer.offset - offset, offset - buffer.offset - buffer.bytes) * frame.perByte);
    if (distance < least && isInView(buffer)) [nearest, least] = [buffer, distance];
  }
  return nearest;
}

function hover(buffer, event) {
  const tip = byId("tip");
  tip.hidden = !buffer;
  if (buffer !== hovered) {
    hovered = buffer;
    if (buffer) tip.replaceChildren(...describe(buffer));
    redraw();
  }
  if (!buffer) return;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

function zoom(event) {
  event.preventDefault();
  const frame = frameOf(byId("arena"));
  const pixels = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
  const factor = Math.exp(pixels / 400);
  const across = event.altKey ? 1 : factor;
  const up = event.shiftKey || event.target.id === "live" ? 1 : factor;
  const [launch, offset] = [frame.launchAt(event.offsetX), frame.offsetAt(event.offsetY)];
  const launches = Math.max(1, (view.end - view.start) * across);
  const bytes = Math.max(64, (view.high - view.low) * up);
  setView(launch - ((launch - view.start) * launches) / (view.end - view.start), launches,
          offset - ((offset - view.low) * bytes) / (view.high - view.low), bytes);
  hover(null);
}

function listenToPointer() {
  const canvas = byId("arena");
  let drag = null;
  canvas.onpointerdown = (event) => {
    drag = { x: event.clientX, y: event.clientY, view, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return hover(bufferAt(event), event);
    const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
    drag.hasMoved ||= Math.hypot(dx, dy) > 3;
    if (!drag.hasMoved) return;
    const frame = frameOf(canvas);
    setView(drag.view.start - dx / frame.perLaunch, view.end - view.start,
            drag.view.low + dy / frame.perByte, view.high - view.low);
    hover(null);
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.hasMoved) select(bufferAt(event));
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = () => hover(null);
  canvas.ondblclick = showAll;
  byId("live").onclick = (event) => {
    const launch = Math.floor(frameOf(byId("live")).launchAt(event.offsetX));
    moment = Math.max(0, Math.min(launch, entry.launches - 1));
    updateList();
    redraw();
  };
  for (const id of ["arena", "live"]) byId(id).addEventListener("wheel", zoom, { passive: false });
}

// ---- Starting ----------------------------------------------------------------------------------

function showEntry() {
  entry = readEntry(data.entries[byId("entry").selectedIndex]);
  moment = entry.peak;
  hovered = null;
  showAll();
  select(null);
  search();
}

function showTotals() {
  document.title = byId("title").textContent = `${data.title}: ${size(data.total)} in all`;
  byId("summary").textContent = data.summary;
  const drawn = new Set(data.entries.flatMap((each) => each.buffers.map((buffer) => buffer[4])));
  for (const [number, kind] of data.kinds.entries()) {
    if (kind.bytes < data.total / 1000 && !drawn.has(number)) continue;
    const share = element("div", "");
    share.style.cssText = `flex: ${kind.bytes / data.total}; background: var(--${kind.key})`;
    byId("shares").append(share);
    byId("legend").append(
      element("li", "", swatch(kind), `${kind.label} `, element("span", "faint", size(kind.bytes))));
  }
}

showTotals();
byId("entry").append(...data.entries.map((each) => element("option", "", each.name)));
byId("entry").selectedIndex = data.first;
byId("entry").hidden = data.entries.length === 1;
byId("entry").onchange = showEntry;
byId("search").oninput = search;
byId("reset").onclick = () => {
  moment = entry.peak;
  showAll();
  updateList();
};
showEntry();
listenToPointer();
new ResizeObserver(() => redraw({ anew: true })).observe(byId("arena"));
matchMedia("(prefers-color-scheme: dark)").onchange = () => redraw({ anew: true });
