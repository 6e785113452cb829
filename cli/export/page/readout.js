// Lets a mouse, a finger or the keys choose a part of a picture, and says what that part is.

import {element, fill, refill} from './dom.js';

// `parts` has:
//   at(event)        the part under a pointer, or undefined
//   first()          the one that the keys begin at
//   next(part, key)  the one that a key leads to, or undefined
//   show(part)       marks it, and returns the lines that describe it
export function makeReadout(picture, label, parts) {
  const hint = 'Point, tap or use the arrow keys for figures.';
  const node = element('div', {'class': 'readout', 'aria-live': 'polite'}, hint);
  let current;
  const choose = (part) => {
    if (part === undefined || part === current) return;
    current = part;
    refill(node, ...parts.show(part).map((line) => element('span', {}, line)));
    node.classList.add('active');
  };

  fill(picture, {'tabindex': 0, 'role': 'application', 'aria-label': label});
  for (const kind of ['pointermove', 'pointerdown']) {
    picture.addEventListener(kind, (event) => choose(parts.at(event)));
  }
  picture.addEventListener('focus', () => {
    if (current === undefined) choose(parts.first());
  });
  picture.addEventListener('keydown', (event) => {
    // Alt with an arrow is the browser's Back or Forward.
    if (event.altKey || event.metaKey || !/^(Arrow|Home|End|Page)/.test(event.key)) return;
    const part = current === undefined ? parts.first() : parts.next(current, event.key);
    if (part === undefined && !event.key.startsWith('Arrow')) return;
    event.preventDefault();
    choose(part);
    const mark = picture.querySelector('.chosen');
    if (mark !== null) mark.scrollIntoView({block: 'nearest', inline: 'nearest'});
  });

  const clear = () => {
    current = undefined;
    refill(node, hint).classList.remove('active');
  };
  return {node, choose, clear, current: () => current};
}
