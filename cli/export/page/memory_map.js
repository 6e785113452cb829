// Each row is a run of `columns` cells of physical memory. A cell has its `column`, its `pages` by
// migrate type, how many of its pageblocks are `pinned`, and the `site` that holds the most.

const migrateKinds = ['unmovable', 'reclaimable', 'movable', 'other'];
const mapGrid = {left: 104, pitch: 17, cell: 15, gap: 8};

// Filled from the bottom. A single page that cannot move matters, so any amount stays visible,
// also inside the outline of a pinned block.
function mapCell(cell, pagesPerCell, x, y) {
  const size = mapGrid.cell;
  const group = shape('g', {class: 'cell'}, shape('rect', {class: 'seen', x, y, width: size, height: size}));
  const heights = cell.pages.map((pages) => pages && Math.max(3, size * pages / pagesPerCell));
  const scale = Math.min(1, size / heights.reduce((a, b) => a + b));
  let bottom = y + size;
  heights.forEach((height, kind) => {
    if (height === 0) return;
    bottom -= height * scale;
    group.append(shape('rect',
        {class: migrateKinds[kind], x, y: bottom, width: size, height: height * scale}));
  });
  if (cell.pinned > 0) group.append(shape('rect', {class: 'pinned', x, y, width: size, height: size}));
  return group;
}

function describeMapCell(cell, map) {
  const lines = [`From pfn ${cell.pfn}`];
  cell.pages.forEach((pages, kind) => {
    if (pages === 0) return;
    lines.push(`${formatCount(pages)} of ${formatCount(map.pages_per_cell)} pages ${migrateKinds[kind]}`);
  });
  if (cell.pinned > 0) lines.push(map.blocks_per_cell > 1 ? `${cell.pinned} pinned blocks` : 'Pinned');
  lines.push(`Chief holder: ${cellText(cell.site)}`);
  return lines;
}

function memoryMapCard(map) {
  const svg = shape('svg', {'class': 'map', 'role': 'img', 'aria-label': 'Physical memory'});
  const cellOf = new WeakMap();
  let y = 1;
  for (const row of map.rows) {
    if (row.after_gap) y += mapGrid.gap;
    svg.append(shape('text', {'x': mapGrid.left - 8, 'y': y + 12, 'text-anchor': 'end'}, row.pfn));
    const cells = new Map(row.cells.map((cell) => [cell.column, cell]));
    for (let column = 0; column < map.columns; column++) {
      const x = mapGrid.left + column * mapGrid.pitch;
      const cell = cells.get(column);
      const node = cell ? mapCell(cell, map.pages_per_cell, x, y) :
          shape('rect', {class: 'unseen', x, y, width: mapGrid.cell, height: mapGrid.cell});
      if (cell) cellOf.set(node, cell);
      svg.append(node);
    }
    y += mapGrid.pitch;
  }
  svg.setAttribute('viewBox', `0 0 ${mapGrid.left + map.columns * mapGrid.pitch} ${y}`);
  addTooltip(svg, (event) => {
    const cell = cellOf.get(event.target.parentNode);
    return cell ? describeMapCell(cell, map) : null;
  });

  const blocks = map.blocks_per_cell === 1 ? 'one pageblock' : `${map.blocks_per_cell} pageblocks`;
  const kinds = legend([...migrateKinds, 'pinned'].map((kind) => [kind, kind]));
  return element('div', {class: 'card wide'},
      element('div', {class: 'toolbar'}, element('h3', {}, 'Outstanding pages by pfn'), kinds), svg,
      note(`Each square is ${blocks}, ${formatCount(map.pages_per_cell)} pages. Only pages that ` +
          'were allocated during the recording are known: a blank square may be free, in use ' +
          'since earlier, or no memory at all. Blank rows are left out.'));
}
