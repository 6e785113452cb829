// The balance sheet as bars. Each of `sheets.lines` has `bytes` for each of `sheets.times`, null
// where a snapshot lacks the line.

import {card, element, note} from './dom.js';
import {formatBytes, formatSpan} from './format.js';

// From left to right and from the bottom up: the kernel's in warm colours, then the processes' and
// the files' in cool ones, then what is free. Other lines join the kernel's.
const lineColours = new Map(Object.entries({
  unaccounted: '#c2302a', driver_pages: '#d6619b', slab_unreclaimable: '#e8772e', slab: '#e8772e',
  slab_reclaimable: '#f0b860', vmalloc: '#a2603a', percpu: '#c9a227', kernel_stacks: '#8c8a3c',
  page_tables: '#e59b8a', other: '#9c7f6f', hugetlb: '#9b7fd1', anon: '#4d8fe8', shmem: '#4bbfd6',
  swap_cache: '#8fb4e8', page_cache: '#2fa57c', percpu_free: '#8d96a2', free: '#b4bcc6',
}));

export function linesInOrder(sheets) {
  const names = [...lineColours.keys()];
  const key = (line) => lineColours.has(line.name) ? line.name : 'other';
  return sheets.lines.filter((line) => line.bytes.some((bytes) => bytes))
      .map((line) => ({...line, colour: lineColours.get(key(line))}))
      .sort((a, b) => names.indexOf(key(a)) - names.indexOf(key(b)));
}

// Counters that overlap leave less than nothing unaccounted, which takes no room in a picture.
export function drawnSum(lines, i) {
  return lines.reduce((sum, line) => sum + Math.max(line.bytes[i] || 0, 0), 0);
}

function coloured(tag, line) {
  const node = element(tag, {'data-line': line.name});
  node.style.background = line.colour;
  return node;
}

export function linesLegend(lines, textOf) {
  return element('div', {class: 'legend lines'}, ...lines.map(
      (line) => element('span', {title: line.meaning}, coloured('i', line), ...textOf(line))));
}

// Of the last snapshot. Every figure is in the legend, so the bar needs no pointing at.
export function sheetBar(sheets) {
  const last = sheets.times.length - 1;
  const lines = linesInOrder(sheets).filter((line) => line.bytes[last]);
  const parts = lines.filter((line) => line.bytes[last] > 0).map((line) => {
    const part = coloured('div', line);
    part.style.width = `${100 * line.bytes[last] / drawnSum(lines, last)}%`;
    part.title = `${line.name} ${formatBytes(line.bytes[last])}`;
    return part;
  });
  return [element('div', {'class': 'sheet', 'aria-hidden': true}, ...parts),
    linesLegend(lines,
        (line) => [`${line.name} `, element('b', {}, formatBytes(line.bytes[last]))]),
    sheets.total === null ?
        note('The total is unknown, so this shows only the lines that were given.') : null];
}

export function changeCard(sheets) {
  const known = (line) => (line.bytes[0] !== null) + (line.bytes.at(-1) !== null);
  // A line that only one end has is part of what is unaccounted at the other.
  const alike = sheets.lines.every((line) => known(line) !== 1);
  const changes = linesInOrder(sheets)
      .filter((line) => known(line) === 2 && (alike || line.name !== 'unaccounted'))
      .map((line) => ({line, bytes: line.bytes.at(-1) - line.bytes[0]}))
      .filter(({bytes}) => bytes !== 0).sort((a, b) => b.bytes - a.bytes);
  const most = Math.max(...changes.map(({bytes}) => Math.abs(bytes)));
  const rows = changes.flatMap(({line, bytes}) => {
    const bar = coloured('div', line);
    const width = 50 * Math.abs(bytes) / most;
    Object.assign(bar.style, {width: `${width}%`, marginLeft: `${bytes < 0 ? 50 - width : 50}%`});
    return [element('span', {}, line.name), element('div', {class: 'track'}, bar),
      element('span', {class: 'number'}, (bytes > 0 ? '+' : '') + formatBytes(bytes))];
  });
  const span = sheets.times.at(-1);
  const later = span ? `, ${formatSpan(span)} later` : '';
  return card('half', element('h3', {}, `Change from the first snapshot to the last${later}`),
      rows.length > 0 ? element('div', {class: 'changes'}, ...rows) : note('Nothing changed.'),
      alike ? null : note('Lines that only one of the two has are left out, as is unaccounted.'));
}
