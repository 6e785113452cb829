// A view's table, which can be sorted and filtered.

import {cellElement, cellText, compareCells, recordTable, shownColumns} from './cells.js';
import {button, card, element, isNarrow, note, refill, searchBox, toolbar} from './dom.js';
import {counted, formatCount} from './format.js';
import {matchingLabels} from './pasted.js';
import {adjustState, stateOf, watch} from './state.js';

function idOfTable(table) {
  return `${table.view}.${table.path || table.title.toLowerCase().replace(/[^a-z]+/g, '-')}`;
}

function filteredRows(rows, columns, text) {
  if (text.trim() === '') return rows;
  const texts = (row) => columns.map((column) => cellText(row[column.index]));
  const found = matchingLabels([...new Set(rows.flatMap(texts))], text);
  return rows.filter((row) => texts(row).some((one) => found.has(one)));
}

// `order` is a column's number, after a minus if the largest come first.
function sortedRows(rows, columns, order) {
  const column = columns.find(({index}) => order === `${index}` || order === `-${index}`);
  if (column === undefined) return rows;
  return [...rows].sort((a, b) => compareCells(a[column.index], b[column.index], order[0] === '-'));
}

function sortHeading(id, column) {
  const [up, down] = [`${column.index}`, `-${column.index}`];
  const [first, second] = column.numeric ? [down, up] : [up, down];
  const sort = () => adjustState(id, {
    [`${id}.sort`]: stateOf(`${id}.sort`) === first ? second : first});
  const node = element('th', {scope: 'col', class: column.numeric ? 'number' : ''},
      button({}, sort, column.title));
  watch(() => [stateOf(`${id}.sort`)], (order) => {
    if (order !== up && order !== down) node.removeAttribute('aria-sort');
    else node.setAttribute('aria-sort', order === up ? 'ascending' : 'descending');
  });
  return node;
}

// What a row is about. A narrow window has it first.
function namingColumn(columns) {
  const titles = ['Call site', 'Owner', 'Name', 'Cache', 'Zone', 'Rule'];
  return titles.map((title) => columns.find((column) => column.title === title)).find(Boolean) ||
      columns.find((column) => !column.numeric) || columns[0];
}

function rowsOfTable(table, id, heading) {
  const columns = shownColumns(table);
  const naming = namingColumn(columns);
  const filter = searchBox('Filter rows', (text) => adjustState(id, {[`${id}.filter`]: text}));
  const found = element('output');
  const body = element('tbody');
  const more = button({class: 'more'},
      () => adjustState(id, {[`${id}.all`]: stateOf(`${id}.all`) ? '' : '1'}));
  const rowElement = (row) => element('tr', {}, ...columns.map((column) => {
    const cell = cellElement(row, column);
    cell.classList.toggle('naming', column === naming);
    return cell;
  }));

  watch(() => [...['filter', 'sort', 'all'].map((name) => stateOf(`${id}.${name}`)), isNarrow()],
      (text, order, all, narrow) => {
        const rows = sortedRows(filteredRows(table.rows, columns, text), columns, order);
        // A balance sheet must be whole to add up.
        const few = table.path === '' ? 30 : narrow ? 5 : 10;
        refill(body, ...rows.slice(0, all ? Infinity : few).map(rowElement));
        filter.value = text;
        found.textContent = text.trim() === '' ? '' :
            `${formatCount(rows.length)} of ${counted(table.rows.length, 'row')}`;
        more.hidden = rows.length <= few;
        more.textContent = all ? 'Show fewer' : `Show ${counted(rows.length, 'row')}`;
      });
  const head = element('tr', {}, ...columns.map((column) => sortHeading(id, column)));
  return [toolbar(heading, found, table.rows.length > 1 ? filter : null),
    element('div', {class: 'scroll'},
        element('table', {'class': 'rows', 'data-view': table.view, 'data-path': table.path},
            element('thead', {}, head), body)), more];
}

function omittedNote(table) {
  if (table.omitted === 0) return null;
  const cut = `This page lacks ${counted(table.omitted, 'more row')}`;
  return note(table.limited ? `${cut}: it was made with --limit.` :
      `${cut}, though none with the largest or smallest figures of a column; ` +
      `kmem-report ${table.view} --json has them all.`);
}

export function tableCard(table) {
  const id = idOfTable(table);
  const heading = element('h3', {}, table.title);
  let parts = [heading, table.columns.length > 0 && table.omitted === 0 ? note('None.') : null];
  if (table.rows.length > 0) {
    parts = table.record ? [heading, recordTable(table)] : rowsOfTable(table, id, heading);
  }
  const isSmall = table.record || table.rows.length === 0 || shownColumns(table).length <= 5;
  const node = card(isSmall ? 'half' : 'wide', ...parts, omittedNote(table),
      table.note ? note(table.note) : null);
  node.id = id;
  return node;
}
