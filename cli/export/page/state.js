// All that the reader has chosen is in the address, as "#place&name=value&...". The page is drawn
// from that alone, so a reload, a link and the Back button each give the view that they name.

const address = {place: '', values: new URLSearchParams()};
const watchers = [];

function readAddress() {
  const [place, ...values] = location.hash.slice(1).split('&');
  Object.assign(address, {place, values: new URLSearchParams(values.join('&'))});
}

function refresh() {
  for (const watcher of watchers) {
    const inputs = watcher.inputs();
    const key = JSON.stringify(inputs);
    if (key === watcher.key) continue;
    watcher.key = key;
    watcher.draw(...inputs);
  }
}

function scrollToPlace() {
  const node = address.place === '' ? null : document.getElementById(address.place);
  if (node !== null) node.scrollIntoView();
}

// A link's values may be anything, so whoever reads one must have a default.
export function stateOf(name) {
  return address.values.get(name) || '';
}

// Calls `draw` with the list that `inputs` gives: at the start, and whenever that has changed.
export function watch(inputs, draw) {
  watchers.push({inputs, draw, key: null});
}

function changeAddress(method, place, changes) {
  address.place = place;
  for (const [name, value] of Object.entries(changes)) {
    if (value === '') address.values.delete(name);
    else address.values.set(name, value);
  }
  refresh();
  const hash = `#${[place, String(address.values)].filter((part) => part !== '').join('&')}`;
  if (hash !== location.hash) history[method]({}, '', hash);
}

// `place` is the id of the element that a link to this view opens at. Back undoes a step, and
// passes over an adjustment such as a typed letter.
export function takeStep(place, changes) {
  changeAddress('pushState', place, changes);
}

export function adjustState(place, changes) {
  changeAddress('replaceState', place, changes);
}

export function goTo(place, changes = {}) {
  takeStep(place, changes);
  scrollToPlace();
}

// Call it once the page's elements are in the document, where they have their widths.
export function followAddress() {
  const follow = (event) => {
    readAddress();
    refresh();
    // The browser remembers how far an entry that was visited had been scrolled.
    if (event === null || event.state === null) scrollToPlace();
    history.replaceState({}, '');
  };
  window.addEventListener('popstate', follow);
  window.addEventListener('resize', refresh);
  follow(null);
}
