// Outstanding bytes of each kind over time. `times` are the ends of the intervals. A series has,
// for each interval, [outstanding at its end, peak, allocated, freed].

import {cellText, recordTable, shownColumns} from './cells.js';
import {timeChart} from './chart.js';
import {card, element, shape} from './dom.js';
import {formatBytes, formatClock} from './format.js';
import {emptyReason, whyNoAllocations, whyNoCurve} from './notices.js';
import {watch} from './state.js';
import {tableCard} from './table.js';

// From the view's own record, which knows the very event.
function peakOfRecord(table, start) {
  if (table === undefined || table.rows.length === 0) return null;
  const cell = (key) => table.rows[0][table.columns.findIndex((column) => column.key === key)];
  if (cell('bytes') === null || cell('time_ns') === null) return null;
  const time = cellText(cell('time_ns'));
  return {time: Math.max(0, Number(BigInt(time.replace('.', '')) - start)), bytes: cell('bytes')[1],
    label: `peak ${cellText(cell('bytes'))} at ${time.slice(0, -3)} s`};
}

// The record's own title, which says that this is the peak, is not shown.
function peakColumns(table) {
  return shownColumns(table).map((one) => one.key === 'bytes' ? {...one, title: 'Peak'} : one);
}

function levelChart(timeline, kind, peakTable) {
  const {times, gaps} = timeline;
  const points = timeline.series[kind.key];
  const start = BigInt(timeline.start);
  const chart = timeChart({
    label: `Outstanding ${kind.things} over time`, start, times, gaps, workEnd: timeline.work_end,
    most: Math.max(...points.map((point) => point[1])),
    peak: peakOfRecord(peakTable, start),
    key: [['level', 'outstanding'], ['peaks', 'the most in each interval']],
    layers: ({x, y}) => {
      const origin = `M${x(0)},${y(0)}`;
      const peaks = points.map((point, i) => `V${y(point[1])}H${x(times[i])}`).join('');
      const levels = points.map((point, i) => `L${x(times[i])},${y(point[0])}`).join('');
      return [shape('path', {class: 'peaks', d: `${origin}${peaks}V${y(0)}Z`}),
        shape('path', {class: 'level', d: origin + levels})];
    },
    describe: (i) => {
      const [outstanding, most, allocated, freed] = points[i].map(formatBytes);
      return [`Until ${formatClock(start + BigInt(times[i]))} s`, `${outstanding} outstanding`,
        `${most} at most`, `${allocated} allocated`, `${freed} freed`];
    },
  });
  watch(() => [chart.node.clientWidth], chart.draw);
  return chart.node;
}

export function timelineCards(data) {
  const {kinds, timeline, tables} = data.events;
  const tableAt = (path) => tables.timeline.find((table) => table.path === path);
  const drawn = [];
  const empty = [];
  for (const kind of kinds) {
    const heading = element('h3', {}, kind.title);
    const peak = tableAt(`${kind.key}.peak`);
    const holders = tableAt(`${kind.key}.holders`);
    const none = whyNoAllocations(data, [kind]);
    const why = none || whyNoCurve(data, kind.sized) ||
        (kind.key in timeline.series ? null : `These ${kind.things} have no bytes.`);
    const node = card('half', heading, why ? emptyReason(why) : levelChart(timeline, kind, peak),
        peak && !none ? recordTable(peak, peakColumns(peak)) : null);
    node.id = `timeline.${kind.key}`;
    if (none) empty.push(node);
    else drawn.push(node, ...(holders ? [tableCard(holders)] : []));
  }
  return [...drawn, ...empty];
}
