"use strict";

const figures = JSON.parse(document.getElementById("figures").textContent);
const style = getComputedStyle(document.body);
const colour = (name) => style.getPropertyValue(`--${name}`).trim();
const percent = (share) => (share >= 1 ? "100%" : `${(100 * Math.min(share, 0.999)).toFixed(1)}%`);
const documents = (count) => `${count.toLocaleString("en")} document${count === 1 ? "" : "s"}`;

// Plotly reads tags, entities and $TeX$ in any text. It reads %{…} in templates too, so labels never go into one.
const asText = (text) => text.replace(/[&<>$]/g, (special) => `&#${special.charCodeAt(0)};`);

function shortened(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  // Labels that are paths differ at the end.
  return `${letters.slice(0, most / 2).join("")}…${letters.slice(1 - most / 2).join("")}`;
}

function draw(id, traces, layout) {
  const shared = {
    font: { family: style.fontFamily, size: 12, color: colour("soft") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    margin: { l: 60, r: 16, t: 12, b: 48 },
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("ink"), bordercolor: colour("ink"), font: { color: colour("card") }, align: "left" },
  };
  const config = { displayModeBar: false, showTips: false, responsive: !layout.width };
  Plotly.react(id, traces, { ...shared, ...layout }, config);
}

function shareAxis(title, range) {
  const lines = { gridcolor: colour("line"), zeroline: false };
  return { title: { text: title, standoff: 10 }, range, tickformat: ".1~%", fixedrange: true, ...lines };
}

function curve(x, y, hovertext, size) {
  const marker = { size, color: colour("right"), opacity: 1, line: { color: colour("card"), width: 1.5 } };
  const line = { color: colour("right"), width: 2 };
  return { x, y, hovertext, hoverinfo: "text", mode: "lines+markers", line, marker, cliponaxis: false };
}

function drawReliability(bins) {
  const most = Math.max(...bins.map((bin) => bin.documents));
  const dotted = { color: colour("soft"), width: 1, dash: "dot" };
  const ideal = { x: [0, 1], y: [0, 1], mode: "lines", line: dotted, hoverinfo: "skip" };
  const measured = curve(
    bins.map((bin) => bin.probability),
    bins.map((bin) => bin.accuracy),
    bins.map((bin) => `${documents(bin.documents)}<br>said ${percent(bin.probability)}, right ${percent(bin.accuracy)}`),
    bins.map((bin) => 7 + 13 * Math.sqrt(bin.documents / most)),
  );
  draw("reliability", [ideal, measured], {
    xaxis: shareAxis("Probability of the predicted label", [-0.02, 1.02]),
    yaxis: shareAxis("Accuracy", [-0.03, 1.03]),
  });
}

function drawCoverage(thresholds) {
  // Of thresholds that keep the same documents, the highest says the most.
  const points = thresholds.filter((point, index) => point.documents !== thresholds[index + 1]?.documents);
  const describe = (point) =>
    `min_probability ${point.min_probability}<br>answers ${percent(point.coverage)} (${documents(point.documents)})` +
    `<br>right ${percent(point.accuracy)}`;
  const accuracies = points.map((point) => point.accuracy);
  const lowest = Math.max(0, Math.min(...accuracies) - 0.04);
  const annotations = [];
  for (const point of points.filter((each) => [0.5, 0.7, 0.9, 0.99].includes(each.min_probability))) {
    if (annotations.every((other) => other.x - point.coverage > 0.08)) {
      const place = { x: point.coverage, y: point.accuracy, xanchor: "right", yanchor: "top", xshift: -3, yshift: -3 };
      annotations.push({ ...place, text: `≥ ${point.min_probability}`, showarrow: false });
    }
  }
  draw("coverage", [curve(points.map((point) => point.coverage), accuracies, points.map(describe), 8)], {
    xaxis: shareAxis("Coverage: the share answered", [-0.02, 1.02]),
    yaxis: shareAxis("Accuracy of the answers", [lowest - (1 - lowest) * 0.03, 1 + (1 - lowest) * 0.03]),
    annotations,
  });
}

function drawConfusion({ labels, others, cells, totals }) {
  const names = others ? [...labels, `(${others.toLocaleString("en")} other labels)`] : labels;
  const count = names.length;
  const grid = (value) => names.map(() => names.map(() => value));
  const [z, hovertext, annotations] = [grid(0), grid(""), []];
  const isRight = (row, column) => row === column && row < labels.length;
  const worst = Math.max(0.2, ...cells.map(([row, column, found]) => (isRight(row, column) ? 0 : found / totals[row])));
  for (const [row, column, found] of cells) {
    const share = found / totals[row];
    // Mistakes have a scale of their own, or the diagonal would drown them.
    const strength = isRight(row, column) ? share : (share / worst) ** 0.7;
    z[row][column] = (isRight(row, column) ? 1 : -1) * (0.02 + 0.98 * strength);
    hovertext[row][column] =
      `Label: ${asText(shortened(names[row], 120))}<br>Predicted: ${asText(shortened(names[column], 120))}` +
      `<br>${documents(found)}, ${percent(share)} of the row`;
    if (count <= 25) {
      const font = { size: count > 10 ? 11 : 14, color: colour(strength > 0.65 ? "card" : "ink") };
      annotations.push({ x: column, y: row, text: found.toLocaleString("en"), font, showarrow: false });
    }
  }
  const ticks = names.map((name) => shortened(name, innerWidth < 720 ? 16 : 36));
  const fontSize = count > 80 ? 9 : count > 40 ? 10.5 : 12;
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `${fontSize}px ${style.fontFamily}`;
  const longest = Math.max(...ticks.map((tick) => ruler.measureText(tick).width));
  const left = longest + 52;
  const room = Math.min(document.getElementById("confusion").parentElement.clientWidth - left - 8, 300 + 28 * count);
  const cell = Math.min(110, Math.max(count <= 25 ? 30 : fontSize + 1, Math.floor(room / count)));
  const upright = longest > cell - 8;
  const margin = { l: left, r: 4, t: upright ? left : 60, b: 4 };
  const axis = (title) => ({
    title: { text: title, font: { size: 13 }, standoff: 12 },
    tickvals: names.map((_, index) => index),
    ticktext: ticks.map(asText),
    tickfont: { size: fontSize, color: colour("ink") },
    ticks: "",
    ticklabelstandoff: 5,
    showgrid: false,
    zeroline: false,
    fixedrange: count <= 10,
  });
  const stops = { 0: "wrong", 0.495: "wrong-faint", 0.499: "page", 0.501: "page", 0.505: "right-faint", 1: "right" };
  const colorscale = Object.entries(stops).map(([at, name]) => [Number(at), colour(name)]).sort((a, b) => a[0] - b[0]);
  const gap = count > 25 ? 1 : 2;
  const shading = { z, zmin: -1, zmax: 1, colorscale, showscale: false, xgap: gap, ygap: gap };
  // Paper cannot scroll, so there the matrix shrinks to about the width of a page.
  document.body.style.setProperty("--print-zoom", Math.min(1, 620 / (cell * count + margin.l + margin.r)));
  draw("confusion", [{ type: "heatmap", ...shading, hovertext, hoverinfo: "text" }], {
    width: cell * count + margin.l + margin.r,
    height: cell * count + margin.t + margin.b,
    margin,
    xaxis: { ...axis("Predicted"), side: "top", tickangle: upright ? -90 : 0, range: [-0.5, count - 0.5] },
    yaxis: { ...axis("Label"), range: [count - 0.5, -0.5] },
    annotations,
  });
}

function drawCharts() {
  drawReliability(figures.reliability);
  drawCoverage(figures.coverage);
  drawConfusion(figures.confusion);
}

if (figures) {
  drawCharts();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
  matchMedia("print").addEventListener("change", drawCharts);
}
