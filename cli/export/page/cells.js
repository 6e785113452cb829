// A cell of a table is its text, or [text, number] where it sorts by a number, or null where it is
// unknown. A column has its `title`, and the `key` that it has in the view's JSON.

import {element} from './dom.js';
import {formatCount} from './format.js';

export function cellText(cell) {
  if (cell === null) return 'unknown';
  return Array.isArray(cell) ? cell[0] : cell;
}

// Unknown cells come last either way.
export function compareCells(a, b, descending) {
  if (a === null || b === null) return (a === null) - (b === null);
  const order = Array.isArray(a) && Array.isArray(b) ? a[1] - b[1] :
      cellText(a).localeCompare(cellText(b), 'en');
  return descending ? -order : order;
}

// Those that are shown. Each has its `index` in a row, and that of its error or else -1.
export function shownColumns(table) {
  const indexOf = (key) => table.columns.findIndex((column) => column.key === key);
  return table.columns.map((column, index) => ({
    ...column,
    index,
    error: indexOf(`${column.key}_error`),
    numeric: table.rows.some((row) => Array.isArray(row[index])),
  })).filter(({key, title}) => title !== '' &&
      !(key.endsWith('_error') && indexOf(key.slice(0, -'_error'.length)) >= 0));
}

export function cellElement(row, column) {
  const cell = row[column.index];
  const error = row[column.error];
  const text = cellText(cell) + (Array.isArray(error) && error[1] > 0 ? ` ± ${error[0]}` : '');
  const node = element('td', {'data-key': column.key, 'data-title': column.title}, text);
  node.classList.toggle('number', column.numeric);
  node.classList.toggle('unknown', cell === null);
  if (Array.isArray(cell) && Number.isSafeInteger(cell[1])) node.title = formatCount(cell[1]);
  return node;
}

export function recordTable(table, columns = shownColumns(table)) {
  const rows = table.rows.flatMap((row) => columns.map((column) => element('tr', {},
      column.title === '*' ? null : element('th', {scope: 'row'}, column.title),
      cellElement(row, column))));
  return element('table', {'class': 'record', 'data-view': table.view, 'data-path': table.path},
      element('tbody', {}, ...rows));
}
