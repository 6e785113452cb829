// The level of one suspect over time. A curve is [step, bytes] for each step in which it changed.

import {timeChart} from './chart.js';
import {shape} from './dom.js';
import {formatBytes, formatClock} from './format.js';

function levelsOfCurve(curve, count) {
  const levels = new Array(count).fill(0);
  for (const [step, bytes] of curve) levels.fill(bytes, step);
  return levels;
}

export function suspectChart(suspect, {timeline, suspects: {steps}}) {
  const start = BigInt(timeline.start);
  const times = Array.from({length: steps.count},
      (_, i) => Math.min((i + 1) * steps.length - 1, timeline.times.at(-1)));
  const all = levelsOfCurve(suspect.details.curve, steps.count);
  const own = suspect.details.own_curve && levelsOfCurve(suspect.details.own_curve, steps.count);
  return timeChart({
    label: `The memory of ${suspect.label} over time`, start, times, gaps: timeline.gaps,
    most: Math.max(...all),
    workEnd: timeline.work_end,
    peak: null,
    key: own ? [['level', 'outstanding'], ['own', 'the part that can leak']] : [],
    layers: ({x, y}) => {
      const path = (levels) =>
        `M${x(0)},${y(0)}${levels.map((bytes, i) => `H${x(times[i])}V${y(bytes)}`).join('')}`;
      return [shape('path', {class: 'peaks', d: `${path(all)}V${y(0)}Z`}),
        shape('path', {class: 'level', d: path(all)}),
        own && shape('path', {class: 'own', d: path(own)})];
    },
    describe: (i) => [`At ${formatClock(start + BigInt(times[i]))} s`,
      `${formatBytes(all[i])} outstanding`, ...(own ? [`${formatBytes(own[i])} can leak`] : [])],
  });
}
