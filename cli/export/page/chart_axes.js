// The axes of a chart of bytes over time. Times are nanoseconds after the chart's start.

import {shape} from './dom.js';
import {formatBytes, formatClock, formatSpan, spanUnit} from './format.js';

// 1, 2 or 5 times a power of ten: the least that covers `range` in `count` steps.
function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return power * [1, 2, 5, 10, 20].find((factor) => factor * power * count >= range);
}

// The levels that get a line. The last is the chart's top.
export function byteTicks(most) {
  const step = 2 ** Math.ceil(Math.log2(Math.max(most / 5, 1)));
  return Array.from({length: Math.max(1, Math.ceil(most / step)) + 1}, (_, i) => i * step);
}

// One decimal would call 1.25 MiB 1.2 MiB.
function tickBytes(bytes) {
  const unit = 1024 ** Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return `${bytes / unit} ${formatBytes(bytes).split(' ')[1]}`;
}

// [time, label] at round times of the capture's clock, which is also that of --time.
function clockTicks(start, length, width) {
  const letters = formatClock(start, 0).length + Math.max(0, 10 - Math.log10(length)) + 6;
  const step = Math.max(1, roundStep(length, Math.max(2, width / (7 * letters))));
  const decimals = 9 - Math.floor(Math.log10(step) + 1e-9);
  const whole = BigInt(Math.round(step));
  const ticks = [];
  for (let time = (whole - start % whole) % whole; time <= length; time += whole) {
    ticks.push([Number(time), `${formatClock(start + time, decimals)} s`]);
  }
  return ticks;
}

function spanTicks(length, width) {
  const unit = spanUnit(length);
  const step = unit[0] * roundStep(length / unit[0], Math.max(2, width / 70));
  return Array.from({length: Math.floor(length / step) + 1},
      (_, i) => [i * step, formatSpan(i * step, unit)]);
}

// `start` is null for a page that has no clock, and counts from its first snapshot.
export function chartAxes(plot, levels, start, length) {
  const width = plot.right - plot.left;
  const ticks = start === null ? spanTicks(length, width) : clockTicks(start, length, width);
  const across = (bytes) => [
    shape('line',
        {class: 'grid', x1: plot.left, x2: plot.right, y1: plot.y(bytes), y2: plot.y(bytes)}),
    shape('text', {'x': plot.left - 6, 'y': plot.y(bytes) + 4, 'text-anchor': 'end'},
        tickBytes(bytes))];
  const below = ([time, label]) => {
    const x = plot.x(time);
    const anchor = x + 3.5 * label.length > plot.width ? 'end' : 'middle';
    return [shape('line', {class: 'tick', x1: x, x2: x, y1: plot.bottom, y2: plot.bottom + 4}),
      shape('text', {'class': 'time', x, 'y': plot.bottom + 17, 'text-anchor': anchor}, label)];
  };
  return [...levels.flatMap(across), ...ticks.flatMap(below)];
}
