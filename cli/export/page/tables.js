// A cell is its text, or [text, number] where it sorts by a number, or null where it is unknown.

function cellText(cell) {
  if (cell === null) return 'unknown';
  return Array.isArray(cell) ? cell[0] : cell;
}

function compareCells(a, b) {
  if (Array.isArray(a) && Array.isArray(b)) return a[1] - b[1];
  return cellText(a).localeCompare(cellText(b), 'en');
}

function cellElement(cell, numeric) {
  const node = element('td', {}, cellText(cell));
  node.classList.toggle('number', numeric);
  node.classList.toggle('unknown', cell === null);
  if (Array.isArray(cell)) node.title = formatCount(cell[1]);
  return node;
}

function recordTable(table) {
  const rows = table.columns.map((title, i) => element(
      'tr', {}, element('th', {scope: 'row'}, title), cellElement(table.rows[0][i], false)));
  return [element('table', {class: 'record'}, element('tbody', {}, ...rows))];
}

class SortableTable {
  static firstRows = 10;

  constructor(table) {
    this.rows = table.rows;
    this.expanded = false;
    this.numeric = table.columns.map((_, i) => table.rows.some((row) => Array.isArray(row[i])));
    this.headers = table.columns.map((title, i) => element(
        'th', {scope: 'col', class: this.numeric[i] ? 'number' : ''},
        button(title, () => this.sortBy(i))));
    this.body = element('tbody');
    this.more = button('', () => {
      this.expanded = !this.expanded;
      this.draw();
    });
    this.more.className = 'more';
    this.more.hidden = this.rows.length <= SortableTable.firstRows;
    const head = element('thead', {}, element('tr', {}, ...this.headers));
    this.nodes = [element('div', {class: 'scroll'}, element('table', {}, head, this.body)), this.more];
    this.draw();
  }

  // Numbers start with the largest. Unknown cells come last either way.
  sortBy(column) {
    const before = this.headers[column].getAttribute('aria-sort');
    const descending = before === null ? this.numeric[column] : before === 'ascending';
    for (const header of this.headers) header.removeAttribute('aria-sort');
    this.headers[column].setAttribute('aria-sort', descending ? 'descending' : 'ascending');
    this.rows.sort((a, b) => (a[column] === null) - (b[column] === null) ||
        (descending ? -1 : 1) * compareCells(a[column], b[column]));
    this.draw();
  }

  draw() {
    const shown = this.expanded ? this.rows : this.rows.slice(0, SortableTable.firstRows);
    this.body.replaceChildren(...shown.map((row) => element(
        'tr', {}, ...row.map((cell, i) => cellElement(cell, this.numeric[i])))));
    this.more.textContent = this.expanded ? 'Show fewer' : `Show ${this.rows.length} rows`;
  }
}

function tableCard(table, sectionTitle) {
  const card = element('div', {class: 'card wide'});
  if (table.title !== sectionTitle) card.append(element('h3', {}, table.title));
  if (table.rows.length === 0) {
    if (table.columns.length > 0) card.append(note('None.'));
  } else {
    card.append(...(table.record ? recordTable(table) : new SortableTable(table).nodes));
  }
  if (table.omitted > 0) {
    card.append(note(`${formatCount(table.omitted)} more rows are not in this file, and do not ` +
        'take part in sorting; kmem-report prints them all with --json or --csv.'));
  }
  if (table.note) card.append(note(table.note));
  return card;
}
