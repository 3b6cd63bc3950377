"use strict";
// Draws one GPU's memory, stacked by owner. It comes after html_page.js, and uses its data and helpers.
const ownerChart = document.getElementById("owner-chart");
const ownerChoice = document.querySelector("#owners select");
const ownedGpus = data.gpus.filter((gpu) => gpu.owners);
const ownerKeys = [...new Set(ownedGpus.flatMap((gpu) => gpu.owners.keys))];

// A job has the same colour on all its GPUs, unless a neighbour there has it too.
function ownerColours(keys) {
  const palette = colour("lines").split(" "), taken = [];
  for (const key of keys) {
    const wanted = palette[ownerKeys.indexOf(key) % palette.length];
    taken.push(taken.includes(wanted) ? palette.find((one) => !taken.includes(one)) : wanted);
  }
  return [...taken, colour("faint"), colour("rule")];
}

function ownerBands({ keys, names, points }) {
  const colours = ownerColours(keys);
  // A stack cannot have a hole, so at a break it falls to nothing between the samples on either side.
  const steps = points.flatMap((point, n) => point.length > 1 ? [point]
    : [points[n - 1], points[n + 1]].filter(Boolean).map(([at]) => [at]));
  return [...names, "other jobs", "no listed process"].map((name, band) => ({
    name, x: steps.map(([at]) => x(at)), y: steps.map((point) => point[band + 1] ?? 0),
    stackgroup: "memory", mode: "none", fillcolor: colours[band],
    ...(band > names.length && { fillpattern: { shape: "/", fgcolor: colour("faint") } }),
    text: steps.map((point) => `${name}: ${(point[band + 1] ?? 0).toLocaleString("en")} MiB`),
    hoverinfo: steps.map((point) => point[band + 1] ? "x+text" : "none"),
  })).filter((band) => band.y.some(Boolean));
}

function drawOwners() {
  const { owners } = ownedGpus[ownerChoice.selectedIndex];
  const axis = { gridcolor: colour("rule"), zeroline: false, fixedrange: true };
  Plotly.react(ownerChart, ownerBands(owners), {
    height: 330, margin: { t: 10, r: 12, b: 40, l: 56 }, hovermode: "x unified", showlegend: true,
    paper_bgcolor: colour("card"), plot_bgcolor: colour("card"),
    font: { family: "system-ui, sans-serif", size: 12, color: colour("faint") },
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") } },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...axis, type: dated ? "date" : "linear", range: [...chart.layout.xaxis.range] },
    yaxis: { ...axis, tickformat: ",~r", rangemode: "tozero", ...(owners.total && { range: [0, owners.total] }) },
  }, { responsive: true, displayModeBar: false });
}

if (ownedGpus.length) {
  const peak = ({ owners }) => Math.max(...owners.points.map(([, ...mib]) => mib.reduce((a, b) => a + b, 0)));
  for (const gpu of ownedGpus) {
    ownerChoice.add(new Option(new DOMParser().parseFromString(gpu.label, "text/html").body.textContent));
  }
  const peaks = ownedGpus.map(peak);
  ownerChoice.selectedIndex = peaks.indexOf(Math.max(...peaks));
  ownerChoice.addEventListener("change", drawOwners);
  document.getElementById("owners").hidden = false;
  chart.on("plotly_afterplot", drawOwners);
  drawOwners();
}
