// A chart of bytes over time. It is drawn at its real width, so that its text keeps its size.

import {byteTicks, chartAxes} from './chart_axes.js';
import {element, fill, legend, refill, shape} from './dom.js';
import {makeReadout} from './readout.js';

// A gap at an end of the capture has no known length, and is drawn beyond that end.
function gapBand(gap, plot, length) {
  const beyond = 12;
  const left = gap.to === 0 ? plot.left - beyond / 3 : plot.x(gap.from);
  const right = gap.from === length ? plot.right + beyond : plot.x(gap.to);
  return shape('rect', {class: 'gap', x: left, y: plot.top, width: Math.max(right - left, 3),
    height: plot.bottom - plot.top});
}

// Without it, a leak would seem to stop by itself.
function graceBand(workEnd, plot) {
  return shape('rect', {class: 'grace', x: plot.x(workEnd), y: plot.top,
    width: plot.right - plot.x(workEnd), height: plot.bottom - plot.top});
}

function peakMark(peak, plot) {
  const [x, y] = [plot.x(peak.time), plot.y(peak.bytes)];
  const half = 3.4 * peak.label.length;
  const middle = Math.max(half, Math.min(Math.max(x, plot.left + half), plot.width - half));
  return shape('g', {class: 'peak-mark'}, shape('circle', {cx: x, cy: y, r: 4}),
      shape('text', {'x': middle, 'y': y - 9, 'text-anchor': 'middle'}, peak.label));
}

function nextPoint(i, key, count) {
  const steps = {ArrowLeft: -1, ArrowRight: 1, ArrowDown: -10, ArrowUp: 10, Home: -count,
    End: count};
  return key in steps ? Math.max(0, Math.min(count - 1, i + steps[key])) : undefined;
}

// `chart` has:
//   label, start  as for chartAxes
//   times         of its points
//   most          the highest level
//   gaps          [{from, to, why}], which are shaded
//   workEnd       when the command ended, if the recording went on; else null
//   peak          {time, bytes, label} or null
//   key           entries for the legend
//   layers(plot)  its shapes, placed by plot.x(time) and plot.y(bytes)
//   describe(i)   the lines for a point
// The caller puts `node` into the document, and calls `draw` whenever its width has changed.
export function timeChart(chart) {
  const {times, gaps} = chart;
  const length = times.at(-1);
  const levels = byteTicks(chart.most);
  const svg = shape('svg', {class: 'chart'});
  const cursor = shape('line', {class: 'cursor'});
  const plot = {left: 64, top: 24, bottom: 176, width: 0, right: 0,
    x: (time) => plot.left + (plot.right - plot.left) * time / length,
    y: (bytes) => plot.bottom - (plot.bottom - plot.top) * bytes / levels.at(-1)};

  const readout = makeReadout(svg, chart.label, {
    at: (event) => {
      const x = event.clientX - svg.getBoundingClientRect().left;
      const away = times.map((time) => Math.abs(plot.x(time) - x));
      return away.indexOf(Math.min(...away));
    },
    first: () => times.length - 1,
    next: (i, key) => nextPoint(i, key, times.length),
    show: (i) => {
      fill(cursor, {x1: plot.x(times[i]), x2: plot.x(times[i]), y1: plot.top, y2: plot.bottom});
      const here = gaps.filter((gap) => gap.from <= times[i] && gap.to > (i ? times[i - 1] : -1));
      return [...chart.describe(i), ...new Set(here.map((gap) => gap.why))];
    },
  });
  const draw = () => {
    plot.width = svg.getBoundingClientRect().width;
    plot.right = plot.width - 14;
    readout.clear();
    refill(svg, chart.workEnd === null ? null : graceBand(chart.workEnd, plot),
        ...chartAxes(plot, levels, chart.start, length), ...chart.layers(plot),
        ...gaps.map((gap) => gapBand(gap, plot, length)),
        chart.peak === null ? null : peakMark(chart.peak, plot), fill(cursor, {y1: 0, y2: 0}));
  };
  const reasons = [...new Set(gaps.map((gap) => gap.why))].map((why) => ['gap', why]);
  if (chart.workEnd !== null) reasons.push(['grace', 'The work had ended; frees were awaited']);
  return {node: element('div', {}, svg, legend([...chart.key, ...reasons]), readout.node), draw};
}
