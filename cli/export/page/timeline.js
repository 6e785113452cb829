// `times` are the ends of the intervals, in seconds after `start`. A series has, for each interval,
// [outstanding at its end, peak, allocated, freed].

const chart = {width: 600, height: 200, left: 62, right: 590, top: 10, bottom: 176};

// 1, 2 or 5 times a power of ten: the least that covers `range` in `count` steps.
function roundStep(range, count) {
  const power = 10 ** Math.floor(Math.log10(range / count));
  return power * [1, 2, 5, 10].find((factor) => factor * power * count >= range);
}

function byteAxis(step, steps, y) {
  return Array.from({length: steps + 1}, (_, i) => shape('g', {},
      shape('line', {class: 'grid', x1: chart.left, x2: chart.right, y1: y(i * step), y2: y(i * step)}),
      shape('text', {'x': chart.left - 6, 'y': y(i * step) + 4, 'text-anchor': 'end'},
          formatBytes(i * step).replace('.0 ', ' '))));
}

function timeAxis(length, x, unit = 's') {
  const step = roundStep(length, 8);
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  return Array.from({length: Math.floor(length * 0.97 / step) + 1}, (_, i) => shape(
      'text', {'x': x(i * step), 'y': chart.bottom + 17, 'text-anchor': 'middle'},
      `${(i * step).toFixed(digits)} ${unit}`));
}

function timelineCard(timeline, series) {
  const {times, losses} = timeline;
  const length = Math.max(times.at(-1), 1e-9);
  const peak = Math.max(...series.points.map((point) => point[1]));
  const step = 2 ** Math.ceil(Math.log2(Math.max(peak / 5, 1)));
  const steps = Math.max(1, Math.ceil(peak / step));
  const x = (time) => chart.left + (chart.right - chart.left) * time / length;
  const y = (bytes) => chart.bottom - (chart.bottom - chart.top) * bytes / (step * steps);
  const startOf = (i) => i === 0 ? 0 : times[i - 1];

  const origin = `M${x(0)},${y(0)}`;
  const peaks = series.points.map((point, i) => `V${y(point[1])}H${x(times[i])}`).join('');
  const levels = series.points.map((point, i) => `L${x(times[i])},${y(point[0])}`).join('');
  const cursor = shape('line', {class: 'cursor', y1: chart.top, y2: chart.bottom});
  const title = `${series.allocator} memory outstanding`;
  const svg = shape('svg',
      {'class': 'chart', 'viewBox': `0 0 ${chart.width} ${chart.height}`, 'role': 'img',
        'aria-label': title},
      ...byteAxis(step, steps, y), ...timeAxis(length, x),
      ...losses.map((i) => shape('rect', {class: 'loss', x: x(startOf(i)), y: chart.top,
        width: x(times[i]) - x(startOf(i)), height: chart.bottom - chart.top})),
      shape('path', {class: 'peak', d: `${origin}${peaks}V${y(0)}Z`}),
      shape('path', {class: 'level', d: origin + levels}), cursor);

  addTooltip(svg, (event) => {
    const box = svg.getBoundingClientRect();
    const at = (event.clientX - box.left) * chart.width / box.width;
    const i = times.findIndex((time) => x(time) >= at);
    if (i < 0) return null;
    fill(cursor, {x1: x(times[i]), x2: x(times[i])}, []);
    const [outstanding, most, allocated, freed] = series.points[i].map(formatBytes);
    return [`Up to ${(timeline.start + times[i]).toFixed(6)} s on the capture's clock`,
      `${outstanding} outstanding, ${most} at most`, `${allocated} allocated, ${freed} freed`,
      ...(losses.includes(i) ? ['Events were lost here'] : [])];
  });

  const kinds = [['level', 'outstanding'], ['peak', 'peak of each interval']];
  if (losses.length > 0) kinds.push(['loss', 'events lost']);
  return element('div', {class: 'card half'},
      element('div', {class: 'toolbar'},
          element('h3', {}, `${series.allocator}: peak ${formatBytes(peak)}`), legend(kinds)),
      svg, note(`Time counts from ${timeline.start.toFixed(6)} s on the capture's clock.`));
}
