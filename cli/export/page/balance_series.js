// The balance sheet over time.

import {drawnSum, linesInOrder, linesLegend} from './balance.js';
import {timeChart} from './chart.js';
import {card, element, note, shape} from './dom.js';
import {formatBytes, formatClock, formatCount, formatSpan} from './format.js';
import {watch} from './state.js';

// Beside events it is on their clock, so that the page has only one.
export function seriesCard(sheets, hasEvents) {
  const {times} = sheets;
  const lines = linesInOrder(sheets);
  const start = hasEvents ? BigInt(sheets.start) : null;
  const chart = timeChart({
    label: 'The balance sheet over time', start, times, gaps: [], peak: null, key: [],
    workEnd: null,
    most: Math.max(...times.map((_, i) => drawnSum(lines, i))),
    layers: ({x, y}) => {
      const edge = (count) => times.map(
          (time, i) => `${x(time)},${y(drawnSum(lines.slice(0, count), i))}`);
      return lines.map((line, n) => shape('polygon', {'data-line': line.name, 'fill': line.colour,
        'points': [...edge(n + 1), ...edge(n).reverse()].join(' ')}));
    },
    describe: (i) => [
      hasEvents ? `At ${formatClock(start + BigInt(times[i]))} s` : `After ${formatSpan(times[i])}`,
      ...lines.map((line) => `${line.name} ${formatBytes(line.bytes[i])}`)],
  });
  watch(() => [chart.node.clientWidth], chart.draw);
  return card('wide', element('h3', {}, 'Over time'), linesLegend(lines, (line) => [line.name]),
      chart.node, times.length < sheets.snapshots ?
          note(`${times.length} of ${formatCount(sheets.snapshots)} snapshots are drawn.`) : null);
}
