// Physical memory as squares. Each has its first `pfn`, its `pages` by migrate type, how many of
// its pageblocks are `pinned`, and the `sites` that pagemap names for them: [site, blocks, pinned].

import {card, element, fill, legend, note, refill, shape, toolbar} from './dom.js';
import {counted, formatCount} from './format.js';
import {emptyReason, noticesOfKinds, reasonOfNotice, whyNoAllocations} from './notices.js';
import {makeReadout} from './readout.js';
import {watch} from './state.js';

const migrateKinds = ['unmovable', 'reclaimable', 'movable', 'other'];

// Filled from the bottom. A single page that cannot move matters, so any amount stays visible,
// also inside the outline of a pinned block.
function squareShapes(square, map, {x, y, size}) {
  const box = {x, y, width: size, height: size};
  const heights = square.pages.map(
      (pages) => pages && Math.max(3, size * pages / map.pages_per_square));
  const scale = Math.min(1, size / heights.reduce((a, b) => a + b));
  let bottom = y + size;
  const parts = heights.map((height, kind) => {
    bottom -= height * scale;
    return height === 0 ? null :
        shape('rect', {...box, class: migrateKinds[kind], y: bottom, height: height * scale});
  });
  return shape('g', {'class': 'square', 'data-pfn': square.pfn},
      shape('rect', {...box, class: 'seen'}), ...parts,
      square.pinned > 0 ? shape('rect', {...box, class: 'pinned'}) : null);
}

function describeSquare(square, map) {
  const pages = migrateKinds.map((kind, i) => [square.pages[i], kind]).filter(([count]) => count)
      .map(([count, kind]) => `${formatCount(count)} ${kind}`).join(', ');
  const holder = ([site, blocks, pinned]) => map.blocks_per_square === 1 ?
      `${site} holds most${pinned ? '; pinned' : ''}` :
      `${site} holds most of ${counted(blocks, 'block')}${pinned ? `, ${pinned} pinned` : ''}`;
  return [`From pfn ${square.pfn}`, `${pages} of ${counted(map.pages_per_square, 'page')}`,
    ...square.sites.map(holder), ...(square.more ? [`and ${counted(square.more, 'site')}`] : [])];
}

// Rows that have squares, with as many columns as leave a square large enough to touch.
function layOutMap(map, width) {
  const left = 12 + 7 * map.squares.at(-1).pfn.length;
  const columns = [64, 32, 16].find((count) => (width - left) / count >= 15) || 8;
  const pitch = Math.min(22, Math.floor((width - left) / columns));
  const rowPages = BigInt(map.pages_per_square * columns);
  const rows = [];
  const places = map.squares.map((square) => {
    const within = BigInt(square.pfn) % rowPages;
    const pfn = BigInt(square.pfn) - within;
    const last = rows.at(-1) || {pfn: pfn - rowPages, y: 2 - pitch};
    if (pfn !== last.pfn) rows.push({pfn, y: last.y + pitch + (pfn - last.pfn > rowPages ? 8 : 0)});
    return {square, row: rows.length - 1, y: rows.at(-1).y, size: pitch - 2,
      x: left + pitch * Number(within) / map.pages_per_square};
  });
  return {left, columns, pitch, rows, places};
}

function nextSquare(places, place, key) {
  const at = places.indexOf(place);
  if (key !== 'ArrowUp' && key !== 'ArrowDown') {
    return places[{ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: places.length - 1}[key]];
  }
  return places.filter(({row}) => row === place.row + (key === 'ArrowUp' ? -1 : 1))
      .sort((a, b) => Math.abs(a.x - place.x) - Math.abs(b.x - place.x))[0];
}

function mapPicture(map) {
  const svg = shape('svg', {class: 'map'});
  const mark = shape('rect', {class: 'chosen'});
  let places = [];
  const readout = makeReadout(svg, 'Physical memory', {
    at: (event) => places.find((place) => place.element === event.target.parentNode),
    first: () => places[0],
    next: (place, key) => nextSquare(places, place, key),
    show: ({square, x, y, size}) => {
      fill(mark, {x: x - 1, y: y - 1, width: size + 2, height: size + 2});
      return describeSquare(square, map);
    },
  });
  const frame = element('div', {class: 'map-window'}, svg);
  watch(() => [frame.offsetWidth], (width) => {
    const {left, columns, pitch, rows, places: all} = layOutMap(map, width - 16);
    places = all.map((place) => ({...place, element: squareShapes(place.square, map, place)}));
    const ground = ({pfn, y}) => [
      shape('text', {'x': left - 8, 'y': y + pitch / 2 + 3, 'text-anchor': 'end'},
          `0x${pfn.toString(16)}`),
      shape('rect', {class: 'unseen', x: left, y, width: columns * pitch - 2, height: pitch - 2})];
    refill(svg, ...rows.flatMap(ground), ...places.map((place) => place.element),
        fill(mark, {width: 0}));
    svg.style.height = `${rows.at(-1).y + pitch}px`;
    readout.clear();
  });
  return [frame, readout.node];
}

export function memoryMapCard(data) {
  const {map, kinds} = data.events;
  const heading = element('h3', {}, 'Outstanding pages by pfn');
  if (map.squares.length === 0) {
    return card('wide', heading, emptyReason(
        whyNoAllocations(data, kinds.filter(({key}) => key === 'page')) ||
        reasonOfNotice(data, 'no_pfns') || 'All pages were freed again.'));
  }
  return card('wide',
      toolbar(heading, legend([...migrateKinds, 'pinned'].map((kind) => [kind, kind]))),
      ...mapPicture(map),
      note(`Each square is ${counted(map.blocks_per_square, 'pageblock')}, ` +
          `${counted(map.pages_per_square, 'page')}. Only pages that were allocated during the ` +
          'recording are known: a blank place may be free, in use since earlier, or no memory at ' +
          'all. Blank rows are left out.'), noticesOfKinds(data, 'assumed'));
}
