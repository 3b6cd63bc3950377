"use strict";
// Draws the data that html_page.py put in the page. Every panel shares one x axis.
const data = JSON.parse(document.getElementById("data").textContent);
const chart = document.getElementById("chart");
const fields = Object.keys(data.panels).filter((field) => data.gpus.some((gpu) => field in gpu.lines));
const LANE_PX = 20, PANEL_PX = fields.length > 4 ? 118 : 160, TITLE_PX = 32, MAX_BANDS = 200;
const lanesPx = LANE_PX * data.gpus.length;
const plotPx = lanesPx + fields.length * (PANEL_PX + TITLE_PX);
const dated = data.start !== null;
const [unitS, unitName] = !data.timed ? [1, "Sample"]
  : data.length > 3 * 3600 ? [3600, "Hours"] : data.length > 600 ? [60, "Minutes"] : [1, "Seconds"];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// Dates go as text with no zone, which plotly shows as it is, wherever the reader lives.
const x = (at) => dated ? new Date(Math.round((data.start + at) * 1000)).toISOString().slice(0, -1)
  : at / unitS + (data.timed ? 0 : 1);

function lines() {
  const palette = colour("lines").split(" ");
  return data.gpus.flatMap((gpu, number) => fields.filter((field) => field in gpu.lines).map((field, nth) => {
    const [times, values] = gpu.lines[field];
    const [label, unit] = data.panels[field].split(", ");
    const line = palette[number % palette.length];
    const known = (position) => (values[position] ?? null) !== null;
    const hasDots = values.some((_, position) => known(position) && !known(position - 1) && !known(position + 1));
    return {
      x: times.map(x), y: values, yaxis: `y${fields.indexOf(field) + 2}`,
      name: gpu.label, legendgroup: `gpu${number}`, showlegend: nth === 0 && data.gpus.length > 1,
      mode: hasDots && values.length < 2000 ? "lines+markers" : "lines",
      line: { color: line, width: 1.3 }, marker: { size: 3 },
      hovertemplate: `%{y:,.5~r} ${unit}<extra>${data.gpus.length > 1 ? "%{fullData.name}" : label}</extra>`,
      ...(data.gpus.length === 1 && !values.includes(null) && { fill: "tozeroy", fillcolor: `${line}18` }),
    };
  }));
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
      name: grave ? "problem or lock" : "event", legend: "legend2",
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
      range: [x(0), x(data.length || 1)], title: { text: dated ? data.zone : unitName, font: { size: 12 } },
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

draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
for (const button of document.querySelectorAll("button[data-at]")) {
  button.addEventListener("click", () => {
    const at = Number(button.dataset.at), margin = Math.max(data.length / 100, Math.min(60, data.length / 4));
    Plotly.relayout(chart, { "xaxis.range": [x(at - margin), x(at + margin)] });
    chart.scrollIntoView({ behavior: "smooth" });
  });
}
