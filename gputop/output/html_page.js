"use strict";
// Draws the data that html_page.py put in the page. Every panel shares one x axis.
const data = JSON.parse(document.getElementById("data").textContent);
const chart = document.getElementById("chart");
const fields = Object.keys(data.panels).filter((field) => data.gpus.some((gpu) => field in gpu.lines));
const LANE_PX = 20, PANEL_PX = fields.length > 4 ? 118 : 160, TITLE_PX = 32, MAX_BANDS = 200;
const POINTS_ACROSS = data.gpus.length > 2 ? 150 : 400;
const hidden = new Set(); // the legend groups of the GPUs that were clicked away
let view = [0, data.length || 1]; // in seconds from the start
const lanesPx = LANE_PX * data.gpus.length;
const plotPx = lanesPx + fields.length * (PANEL_PX + TITLE_PX);
const dated = data.start !== null;
const [unitS, unitName] = !data.timed ? [1, "Sample"]
  : data.length > 3 * 3600 ? [3600, "Hours"] : data.length > 600 ? [60, "Minutes"] : [1, "Seconds"];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// Dates go as text with no zone, which plotly shows as it is, wherever the reader lives.
const x = (at) => dated ? new Date(Math.round((data.start + at) * 1000)).toISOString().slice(0, -1)
  : at / unitS + (data.timed ? 0 : 1);
const seconds = (place) => dated ? Date.parse(`${place.replace(" ", "T")}${"0000-00-00T00:00".slice(place.length)}Z`) / 1000 - data.start
  : (place - (data.timed ? 0 : 1)) * unitS;

// A line's points are [time] for a break, [time, reading], or [time, mean, samples, lowest, highest].
// Those in view are joined until they are few enough to tell apart.
function inView(points) {
  const [from, to] = view, stretch = (to - from) / POINTS_ACROSS;
  const first = Math.max(0, points.findIndex(([at]) => at >= from) - 1);
  const past = points.findIndex(([at]) => at > to);
  const shown = points.slice(first, past < 0 ? undefined : past + 1);
  const joins = shown.length > 2 * POINTS_ACROSS;
  const joined = [];
  shown.forEach(([at, mean = null, samples = 1, low = mean, high = mean], position) => {
    const last = joined.at(-1), slot = joins ? Math.floor(Math.min(at, data.length - stretch / 2) / stretch) : position;
    if (mean === null) {
      const width = (shown[position + 1] ?? [at])[0] - (last?.end ?? at);
      if (last?.mean !== null && (!joins || width > stretch)) joined.push({ at, mean, low, high });
    } else if (last?.slot === slot) {
      last.mean += (mean - last.mean) * samples / (last.samples += samples);
      Object.assign(last, { at: (last.start + at) / 2, end: at, low: Math.min(last.low, low), high: Math.max(last.high, high) });
    } else {
      joined.push({ at, start: at, end: at, slot, mean, samples, low, high });
    }
  });
  return joined;
}

// The outline of a line's range: along the highest and back along the lowest, for each unbroken run.
function outline(points) {
  const runs = [[]];
  for (const point of points) point.mean === null ? runs.push([]) : runs.at(-1).push(point);
  const corners = runs.filter((run) => run.length).flatMap((run) => [
    ...run.map(({ at, high }) => [x(at), high]), ...run.map(({ at, low }) => [x(at), low]).reverse(), [null, null]]);
  return { x: corners.map((corner) => corner[0]), y: corners.map((corner) => corner[1]) };
}

function lines() {
  const palette = colour("lines").split(" "), several = data.gpus.length > 1;
  const pairs = data.gpus.flatMap((gpu, number) => fields.filter((field) => field in gpu.lines).map((field, nth) => {
    const points = inView(gpu.lines[field]), values = points.map((point) => point.mean);
    const [label, unit] = data.panels[field].split(", ");
    const line = palette[number % palette.length];
    const known = (position) => (values[position] ?? null) !== null;
    const hasDots = values.some((_, position) => known(position) && !known(position - 1) && !known(position + 1));
    const hasRange = points.some((point) => point.low !== point.high);
    const shared = { yaxis: `y${fields.indexOf(field) + 2}`, legendgroup: `gpu${number}`, visible: hidden.has(`gpu${number}`) ? "legendonly" : true };
    const range = {
      ...shared, ...outline(hasRange ? points : []), mode: "none", fill: "toself", hoverinfo: "skip", showlegend: false,
      fillcolor: line + (data.gpus.length > 2 ? "09" : "30"),
    };
    const spread = hasRange ? " (%{customdata[0]:,.5~r} to %{customdata[1]:,.5~r})" : "";
    return [range, {
      ...shared, x: points.map(({ at }) => x(at)), y: values, customdata: points.map(({ low, high }) => [low, high]),
      name: gpu.label, showlegend: nth === 0 && several, mode: hasDots ? "lines+markers" : "lines",
      line: { color: line, width: 1.3 }, marker: { size: 3 },
      hovertemplate: `%{y:,.5~r} ${unit}${spread}<extra>${several ? "%{fullData.name}" : label}</extra>`,
      ...(!several && !hasRange && !values.includes(null) && { fill: "tozeroy", fillcolor: `${line}18` }),
    }];
  }));
  return [...pairs.map((pair) => pair[0]), ...pairs.map((pair) => pair[1])];
}

function lanes() {
  const states = new Map();
  data.gpus.forEach((gpu, lane) => gpu.spans.forEach(([start, end, state]) => {
    if (!states.has(state)) states.set(state, { x: [], y: [] });
    states.get(state).x.push(x(start), x(end), null);
    states.get(state).y.push(lane, lane, null);
  }));
  const onTop = ([state]) => Number(data.problems.includes(state));
  return [...states].sort((a, b) => onTop(a) - onTop(b)).map(([state, points]) => ({
    ...points, name: state, mode: "lines", hoverinfo: "skip", legend: "legend2",
    line: { color: colour(state), width: LANE_PX - 7, simplify: false },
  }));
}

function marks() {
  return [false, true].map((grave) => {
    const events = data.events.filter((event) => event.grave === grave);
    return {
      x: events.map((event) => x(event.at)),
      y: events.map((event) => Math.max(0, data.gpus.findIndex((gpu) => gpu.label === event.gpu))),
      hovertext: events.map((event) => event.text), hoverinfo: "text", mode: "markers",
      name: grave ? "problem" : "event", legend: "legend2",
      marker: grave ? { symbol: "diamond", size: 9, color: colour("ink"), line: { color: colour("card"), width: 1 } }
        : { size: 3.5, color: colour("ink"), opacity: 0.6 },
    };
  });
}

// Each problem also shades the panels, to show what the readings did meanwhile.
function bands() {
  const problems = data.gpus.flatMap((gpu, number) => gpu.spans.map((span) => [...span, number]))
    .filter((span) => data.problems.includes(span[2]));
  const longest = problems.sort((a, b) => b[1] - b[0] - (a[1] - a[0])).slice(0, MAX_BANDS);
  return longest.map(([start, end, state, number]) => ({
    type: "rect", legendgroup: `gpu${number}`, x0: x(start), x1: x(end), yref: "paper", y0: 0, y1: 1 - (lanesPx + 4) / plotPx,
    fillcolor: colour(state), opacity: Math.max(0.04, 0.13 / Math.sqrt(data.gpus.length)),
    line: { width: 0 }, layer: "below",
  }));
}

function layout() {
  const axis = { gridcolor: colour("rule"), zeroline: false, fixedrange: true, automargin: true, ticklabelstandoff: 5 };
  const top = (panel) => 1 - (lanesPx + TITLE_PX + panel * (PANEL_PX + TITLE_PX)) / plotPx;
  const panels = fields.map((field, panel) => [`yaxis${panel + 2}`, {
    ...axis, domain: [Math.max(0, top(panel) - PANEL_PX / plotPx), top(panel)], tickformat: ",~r", nticks: 5,
    ...(data.panels[field].endsWith("%") ? { range: [0, 104] } : { rangemode: "tozero" }),
  }]);
  const legendPx = data.gpus.length > 1 ? 22 * Math.ceil(data.gpus.length / 8) : 0;
  const legend = { orientation: "h", x: 0, yanchor: "bottom" };
  return {
    ...Object.fromEntries(panels),
    height: plotPx + legendPx + 90, margin: { t: legendPx + 40, r: 12, b: 60, l: 56 },
    paper_bgcolor: colour("card"), plot_bgcolor: colour("card"), uirevision: "keep the zoom",
    font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
    hovermode: "x unified", hoversubplots: data.gpus.length > 2 ? "overlaying" : "axis",
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") } },
    modebar: { bgcolor: colour("card"), color: colour("faint"), activecolor: colour("accent") },
    legend: { ...legend, y: 1 + 30 / plotPx, tracegroupgap: 0 },
    legend2: { ...legend, y: 1 + 4 / plotPx, itemsizing: "constant" },
    xaxis: {
      ...axis, fixedrange: false, type: dated ? "date" : "linear", anchor: `y${fields.length + 1}`,
      range: view.map(x), autorangeoptions: { minallowed: x(0), maxallowed: x(data.length || 1) },
      title: { text: dated ? data.zone : unitName, font: { size: 12 } },
      spikecolor: colour("faint"), spikethickness: 1,
    },
    yaxis: {
      ...axis, showgrid: false, domain: [1 - lanesPx / plotPx, 1], range: [data.gpus.length - 0.5, -0.5],
      tickvals: data.gpus.map((_, lane) => lane), ticktext: data.gpus.map((gpu) => gpu.label),
    },
    annotations: fields.map((field, panel) => ({
      text: `<b>${data.panels[field]}</b>`, xref: "paper", yref: "paper", x: 0, y: top(panel),
      xanchor: "left", yanchor: "bottom", showarrow: false, font: { color: colour("ink") },
    })),
    shapes: bands(),
  };
}

function draw() {
  const buttons = [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]];
  const config = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: buttons };
  return Plotly.react(chart, [...lanes(), ...marks(), ...lines()], layout(), config);
}

function redraw() {
  for (const trace of chart.data) {
    if (trace.legendgroup) hidden[trace.visible === "legendonly" ? "add" : "delete"](trace.legendgroup);
  }
  view = chart.layout.xaxis.range.map(seconds);
  draw();
}

draw().then(() => chart.on("plotly_relayout", redraw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
for (const button of document.querySelectorAll("button[data-at]")) {
  button.addEventListener("click", () => {
    const at = Number(button.dataset.at), margin = Math.max(data.length / 100, Math.min(60, data.length / 4));
    Plotly.relayout(chart, { "xaxis.range": [x(at - margin), x(at + margin)] });
    chart.scrollIntoView({ behavior: "smooth" });
  });
}
