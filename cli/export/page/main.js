// Builds the page from its data.

import {element} from './dom.js';
import {isLeadingNotice, noticeList} from './notices.js';
import {pageSections} from './sections.js';
import {followAddress, goTo} from './state.js';

// Following the link itself would drop the rest of the address.
function sectionLink([id, title]) {
  const link = element('a', {href: `#${id}`}, title);
  link.addEventListener('click', (event) => {
    event.preventDefault();
    goTo(id);
    document.getElementById(id).focus({preventScroll: true});
  });
  return link;
}

function optionsLine(label, words, kind) {
  if (words === '') return null;
  return element('p', {class: kind}, `${label} `, element('code', {}, words));
}

function showReport(data) {
  const sections = pageSections(data);
  document.title = `${[data.title, data.filters].join(' ').trim()} - kmem-report`;
  document.body.append(
      element('header', {}, element('h1', {}, data.title),
          optionsLine('Only', data.events === null ? '' : data.filters, 'filters'),
          element('nav', {}, ...sections.map(sectionLink))),
      element('main', {}, noticeList(data.notices.filter(isLeadingNotice)),
          optionsLine('Made with', data.choices, 'choices'),
          ...sections.map(([id, title, cards]) => element('section', {id, tabindex: -1},
              element('h2', {}, title), element('div', {class: 'cards'}, ...cards)))));
  followAddress();
}

// A picture that stopped halfway would pass for a whole one.
window.addEventListener('error', (event) => document.body.prepend(element(
    'p', {class: 'failure', role: 'alert'}, `This page is not drawn in full: ${event.message}`)));

showReport(JSON.parse(document.getElementById('data').textContent));
