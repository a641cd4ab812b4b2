// Draws the curves of curves.py with Plotly. The legend is the page's own, so that it prints.
(() => {
  const STRIPE_PX = 7;
  const LONGEST_NAME = 32;
  const MOST_VALUES_ON_HOVER = 6; // With more curves, only the nearest shows its value.
  const FEW_POINTS = 12;
  const VALUE = "%{y:.4~g} at update %{x}";
  const FONT = { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#5b6776" };
  const AXIS = { gridcolor: "#edf0f4", zeroline: false, nticks: 5, automargin: true };
  const X_AXIS = {
    ...AXIS,
    title: { text: "update", standoff: 4, font: FONT },
    hoverformat: ",d",
    rangemode: "tozero",
    showgrid: false,
    showline: true,
    linecolor: "#c9d1db",
    spikethickness: 1,
    spikedash: "solid",
    spikecolor: "#8a96a5",
  };
  const Y_AXIS = { ...AXIS, exponentformat: "e", minexponent: 4, ticklabelstandoff: 4 };

  // Plotly reads some HTML tags in a name, and fills in %{...}. Entities keep both as text.
  function asText(name) {
    const characters = Array.from(name);
    if (characters.length > LONGEST_NAME) {
      characters.splice(LONGEST_NAME / 2, characters.length - LONGEST_NAME, "…");
    }
    return characters.join("").replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  }

  const points = (line) => line.x.map((x, index) => `${x} ${line.y[index]}`);

  // Equal curves take turns along one line, and their markers are rings around each other.
  // A curve that covers only a part of another is dotted.
  function styleOf(line, lines) {
    const own = points(line);
    const equal = lines.filter((other) => String(points(other)) === String(own));
    const systems = [...new Set(equal.map((other) => other.system))];
    const turn = systems.indexOf(line.system);
    const later = systems.length - 1 - turn;
    const size = 5 + Math.min(2 * later, 6);
    if (turn > 0) {
      return { size, dash: [0, turn, 1, later].map((length) => `${length * STRIPE_PX}px`).join(",") };
    }
    const covered = new Set(lines.filter((other) => other.system < line.system).flatMap(points));
    const shared = own.filter((point) => covered.has(point)).length;
    return { size, dash: shared > Math.max(1, own.length / 10) ? "dot" : "solid" };
  }

  function markersOf(line, size) {
    if (!line.marked.length) return { size };
    const isMarked = line.x.map((x) => line.marked.includes(x));
    return {
      symbol: isMarked.map((is) => (is ? "star" : "circle")),
      size: isMarked.map((is) => (is ? size + 7 : line.x.length < FEW_POINTS ? size : 0)),
      opacity: 1,
      line: { width: 0 },
    };
  }

  function drawPanel(chart, panel, lines, legend) {
    const isCrowded = lines.length > MOST_VALUES_ON_HOVER;
    const styles = lines.map((line) => styleOf(line, lines));
    const traces = lines.map((line, index) => ({
      x: line.x,
      y: line.y,
      name: asText(line.name),
      mode: line.x.length < FEW_POINTS || line.marked.length ? "lines+markers" : "lines",
      line: { color: legend[line.system].colour, width: 1.8, dash: styles[index].dash, simplify: false },
      marker: markersOf(line, styles[index].size),
      // Each value names its own update, as the nearest point of a shorter curve is an earlier one.
      hovertemplate: isCrowded ? `%{fullData.name}<br>${VALUE}<extra></extra>` : VALUE,
    }));
    const layout = {
      width: chart.parentElement.clientWidth,
      height: chart.clientHeight,
      margin: { l: 36, r: 8, t: 8, b: 34 },
      font: FONT,
      showlegend: false,
      hovermode: isCrowded ? "closest" : "x unified",
      hoverlabel: { namelength: -1, bgcolor: "#fff", bordercolor: "#c9d1db", font: FONT },
      // On a touch screen, dragging must scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      xaxis: { ...X_AXIS },
      yaxis: { ...Y_AXIS, rangemode: panel.is_schedule ? "tozero" : "normal" },
    };
    Plotly.react(chart, traces, layout, { displayModeBar: false, showTips: false });
  }

  function setUp(box) {
    const { legend, panels } = JSON.parse(box.querySelector("script").textContent);
    const switches = box.querySelectorAll(".legend input");
    const draw = () =>
      box.querySelectorAll(".chart").forEach((chart, index) => {
        const lines = panels[index].lines.filter((line) => switches[line.system].checked);
        drawPanel(chart, panels[index], lines, legend);
      });
    let width = innerWidth;
    addEventListener("resize", () => {
      if (innerWidth !== width) draw();
      width = innerWidth;
    });
    box.querySelector(".legend").onchange = draw;
    draw();
  }

  document.querySelectorAll(".curves").forEach(setUp);
})();
