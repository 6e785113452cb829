// `sheets.lines` have `bytes` for each of `sheets.seconds`, null where a snapshot lacks the line.

// From left to right and from the bottom up: the kernel's in warm colours, then the processes' and
// the files' in cool ones, then what is free. Other lines join the kernel's.
const lineColours = new Map(Object.entries({
  unaccounted: '#c2302a', driver_pages: '#d6619b', slab_unreclaimable: '#e8772e', slab: '#e8772e',
  slab_reclaimable: '#f0b860', vmalloc: '#a2603a', percpu: '#c9a227', kernel_stacks: '#8c8a3c',
  page_tables: '#e59b8a', other: '#9c7f6f', hugetlb: '#9b7fd1', anon: '#4d8fe8', shmem: '#4bbfd6',
  swap_cache: '#8fb4e8', page_cache: '#2fa57c', percpu_free: '#8d96a2', free: '#b4bcc6',
}));

function linesInOrder(sheets) {
  const names = [...lineColours.keys()];
  const key = (line) => lineColours.has(line.name) ? line.name : 'other';
  return sheets.lines.filter((line) => line.bytes.some((bytes) => bytes))
      .map((line) => ({...line, colour: lineColours.get(key(line))}))
      .sort((a, b) => names.indexOf(key(a)) - names.indexOf(key(b)));
}

// Counters that overlap leave less than nothing unaccounted, which takes no room in a picture.
const drawnBytes = (line, i) => Math.max(line.bytes[i] ?? 0, 0);
const drawnSum = (lines, i) => lines.reduce((sum, line) => sum + drawnBytes(line, i), 0);
const signedBytes = (bytes) => (bytes < 0 ? '-' : '+') + formatBytes(Math.abs(bytes));

function formatSpan(seconds) {
  const [unit, name] = timeUnit(seconds);
  return `${Number((seconds / unit).toFixed(1))} ${name}`;
}

function timeUnit(seconds) {
  return [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([unit]) => seconds >= 3 * unit) ?? [1, 's'];
}

function coloured(node, line) {
  node.style.background = line.colour;
  return node;
}

function sheetBar(lines, i, widest) {
  const whole = drawnSum(lines, i);
  return element('div', {class: 'sheet'}, ...lines.filter((line) => drawnBytes(line, i)).map((line) => {
    const part = coloured(element('div', {'data-line': line.name}), line);
    part.style.width = `${100 * line.bytes[i] / widest}%`;
    addTooltip(part, () => [line.name,
      `${formatBytes(line.bytes[i])}, ${formatShare(line.bytes[i], whole)}`, line.meaning]);
    return part;
  }));
}

function sheetCard(sheets, lines) {
  const last = sheets.seconds.length - 1;
  const shown = last > 0 ? [[0, 'First'], [last, 'Last']] : [[0, 'All']];
  const widest = Math.max(...shown.map(([i]) => drawnSum(lines, i)));
  const hasTotal = sheets.lines.at(-1).bytes[last] !== null;
  return element('div', {class: 'card wide'},
      element('div', {class: 'sheets'},
          ...shown.flatMap(([i, label]) => [element('span', {}, label), sheetBar(lines, i, widest)])),
      element('div', {class: 'legend lines'}, ...lines.map((line) => element('span', {},
          coloured(element('i'), line), `${line.name} ${formatBytes(drawnBytes(line, last))}`))),
      hasTotal ? null : note('The total is unknown, so this shows only the lines that were given.'));
}

function changeCard(sheets, lines) {
  const known = (line) => [line.bytes[0], line.bytes.at(-1)].filter((bytes) => bytes !== null).length;
  // A line that only one end has is part of what is unaccounted at the other.
  const alike = sheets.lines.every((line) => known(line) !== 1);
  const changes = lines.filter((line) => known(line) === 2 && (alike || line.name !== 'unaccounted'))
      .map((line) => ({line, bytes: line.bytes.at(-1) - line.bytes[0]}))
      .filter(({bytes}) => bytes !== 0).sort((a, b) => b.bytes - a.bytes);
  const most = Math.max(...changes.map(({bytes}) => Math.abs(bytes)));
  const rows = changes.flatMap(({line, bytes}) => {
    const bar = coloured(element('div', {'data-line': line.name}), line);
    const width = 50 * Math.abs(bytes) / most;
    Object.assign(bar.style, {width: `${width}%`, marginLeft: `${bytes < 0 ? 50 - width : 50}%`});
    return [element('span', {}, line.name), element('div', {class: 'track'}, bar),
      element('span', {class: 'number'}, signedBytes(bytes))];
  });
  const span = sheets.seconds.at(-1);
  return element('div', {class: 'card half'},
      element('h3', {}, `Change from the first to the last${span ? `, ${formatSpan(span)} later` : ''}`),
      rows.length > 0 ? element('div', {class: 'changes'}, ...rows) : note('Nothing changed.'),
      alike ? null : note('Lines that only one of the two has are left out, as is unaccounted.'));
}

function seriesCard(sheets, lines) {
  const {seconds} = sheets;
  const length = seconds.at(-1);
  const peak = Math.max(...seconds.map((_, i) => drawnSum(lines, i)));
  const step = 2 ** Math.ceil(Math.log2(Math.max(peak / 6, 1)));
  const steps = Math.max(1, Math.ceil(peak / step));
  const x = (time) => chart.left + (chart.right - chart.left) * time / length;
  const y = (bytes) => chart.bottom - (chart.bottom - chart.top) * bytes / (step * steps);
  const edge = (count) => seconds.map((time, i) => `${x(time)},${y(drawnSum(lines.slice(0, count), i))}`);
  const [unit, unitName] = timeUnit(length);
  const cursor = shape('line', {class: 'cursor', y1: chart.top, y2: chart.bottom});
  const svg = shape('svg',
      {'class': 'chart', 'viewBox': `0 0 ${chart.width} ${chart.height}`, 'role': 'img',
        'aria-label': 'The balance sheet over time'},
      ...byteAxis(step, steps, y), ...timeAxis(length / unit, (time) => x(time * unit), unitName),
      ...lines.map((line, n) => shape('polygon', {'data-line': line.name, 'fill': line.colour,
        'points': [...edge(n + 1), ...edge(n).reverse()].join(' ')})), cursor);

  addTooltip(svg, (event) => {
    const box = svg.getBoundingClientRect();
    const away = seconds.map(
        (time) => Math.abs(x(time) - (event.clientX - box.left) * chart.width / box.width));
    const i = away.indexOf(Math.min(...away));
    fill(cursor, {x1: x(seconds[i]), x2: x(seconds[i])}, []);
    return [`After ${formatSpan(seconds[i])}`, ...lines.filter((line) => drawnBytes(line, i)).reverse()
        .map((line) => `${line.name}: ${formatBytes(line.bytes[i])}`)];
  });
  return element('div', {class: 'card half'}, element('h3', {}, 'Over time'), svg,
      seconds.length < sheets.snapshots ?
          note(`${seconds.length} of ${formatCount(sheets.snapshots)} snapshots are drawn.`) : null);
}

function accountCards(sheets) {
  const lines = linesInOrder(sheets);
  if (lines.length === 0) return [];
  const count = sheets.seconds.length;
  return [sheetCard(sheets, lines), ...(count > 1 ? [changeCard(sheets, lines)] : []),
    ...(count > 2 && sheets.seconds.at(-1) > 0 ? [seriesCard(sheets, lines)] : [])];
}
