function noticeList(notices) {
  return element('ul', {class: 'notices'}, ...notices.map(
      (notice) => element('li', {class: notice.warning ? 'warning' : ''}, notice.text)));
}

// The pictures that come before a section's tables.
function sectionPictures(id, data) {
  if (id === 'account' && data.sheets !== null) return accountCards(data.sheets);
  if (id === 'flames' && data.flames.graphs.length > 0) return [new FlameGraph(data.flames).card];
  if (id === 'timeline') {
    return data.timeline.series.map((series) => timelineCard(data.timeline, series));
  }
  if (id === 'memory' && data.map.rows.length > 0) return [memoryMapCard(data.map)];
  return [];
}

function showReport(data) {
  const links = element('nav');
  const main = element('main', {}, noticeList(data.notices.filter((notice) => notice.warning)));
  const addSection = (id, title, cards) => {
    if (cards.length === 0) return;
    links.append(element('a', {href: `#${id}`}, title));
    main.append(element('section', {id}, element('h2', {}, title),
        element('div', {class: 'cards'}, ...cards)));
  };
  for (const {id, title, tables} of data.sections) {
    const cards = tables.map((table) => tableCard(table, title));
    addSection(id, title, [...sectionPictures(id, data), ...cards]);
  }
  const notes = data.notices.filter((notice) => !notice.warning);
  addSection('notes', 'Notes',
      notes.length > 0 ? [element('div', {class: 'card wide'}, noticeList(notes))] : []);

  document.title = `${data.title} - kmem-report`;
  document.body.append(
      element('header', {}, element('h1', {}, data.title), links), main, tooltip);
}

showReport(JSON.parse(document.getElementById('data').textContent));
