// A graph's nodes are [depth, frame, weight] in pre-order, and its frames [label, object, kind].
// A null frame stands for branches that were too small to keep.

const weightTitles = {
  bytes: 'Bytes allocated',
  outstanding: 'Bytes outstanding',
  waste: 'Bytes wasted',
  hits: 'Allocations',
};

// Gives each node its parent and its place along the graph's width, under one root.
function layOutFlames(graph, frames) {
  const root = {label: 'all', object: null, kind: 'all', depth: 0, start: 0, weight: graph.total,
    parent: null, used: 0};
  const nodes = [root];
  const path = [root];
  for (const [depth, frame, weight] of graph.nodes) {
    const [label, object, kind] = frame === null ? ['(folded)', null, 'folded'] : frames[frame];
    const parent = path[depth];
    const node = {label, object, kind, depth: depth + 1, start: parent.start + parent.used, weight,
      parent, used: 0};
    parent.used += weight;
    path[depth + 1] = node;
    nodes.push(node);
  }
  return nodes;
}

// The same function has the same tint everywhere.
function tintOf(label) {
  let hash = 0;
  for (let i = 0; i < label.length; i++) hash = (hash * 31 + label.charCodeAt(i)) % 9973;
  return `tint${hash % 3}`;
}

class FlameGraph {
  static rowHeight = 19;
  static narrowest = 0.001;  // Of the width. What is narrower appears on zooming in.

  constructor(data) {
    this.data = data;
    this.choice = element('select', {'aria-label': 'Weight'}, ...data.graphs.map((graph) => element(
        'option', {}, `${graph.allocator}: ${weightTitles[graph.weight].toLowerCase()}`)));
    this.choice.selectedIndex = data.first;
    this.search = element('input',
        {'type': 'search', 'placeholder': 'Search functions', 'aria-label': 'Search functions'});
    this.reset = button('Reset zoom', () => this.zoom(this.nodes[0]));
    this.matched = element('output');
    this.canvas = element('div', {class: 'flames'});
    this.remark = note('');
    this.nodeOf = new WeakMap();
    this.listen();
    this.load();

    const kinds = legend([['user', 'user space'], ['kernel', 'kernel'], ['module', 'module']]);
    this.card = element('div', {class: 'card wide'},
        element('div', {class: 'toolbar'}, this.choice, this.search, this.reset, this.matched, kinds),
        element('div', {class: 'flame-window'}, this.canvas), this.remark);
  }

  listen() {
    this.choice.addEventListener('change', () => this.load());
    this.search.addEventListener('input', () => this.draw());
    this.canvas.addEventListener('click', (event) => {
      if (this.nodeOf.has(event.target)) this.zoom(this.nodeOf.get(event.target));
    });
    document.addEventListener('keydown', (event) => {
      if (event.key === 'Escape') this.zoom(this.nodes[0]);
    });
    addTooltip(this.canvas, (event) => this.describe(this.nodeOf.get(event.target)));
  }

  load() {
    this.graph = this.data.graphs[this.choice.selectedIndex];
    this.nodes = layOutFlames(this.graph, this.data.frames);
    this.folded = this.nodes.some((node) => node.kind === 'folded');
    this.remark.textContent = 'Callers are above callees. Click a function to zoom in.';
    if (this.graph.total === 0) this.remark.textContent = 'Nothing has this weight.';
    if (this.folded) {
      this.remark.append(` Branches under ${this.format(this.graph.least)} or deeper than ` +
          `${this.data.depth} calls are folded; kmem-report callgraph has them.`);
    }
    this.zoom(this.nodes[0]);
  }

  format(weight) {
    return this.graph.weight === 'hits' ? formatCount(weight) : formatBytes(weight);
  }

  describe(node) {
    if (node === undefined) return null;
    const share = `${this.format(node.weight)}, ${formatShare(node.weight, this.graph.total)} of all`;
    const self = node.weight > node.used && node.used > 0 ?
        `${this.format(node.weight - node.used)} in this function itself` : null;
    return [node.label, node.object, share, self].filter((line) => line !== null);
  }

  zoom(node) {
    this.focus = node;
    this.reset.disabled = node.parent === null;
    this.draw();
  }

  // Marks the nodes that match. An allocation counts once, however many of its frames do.
  match() {
    const wanted = this.search.value.trim().toLowerCase();
    let weight = 0;
    for (const node of this.nodes) {
      const named = node.parent !== null && node.kind !== 'folded';
      node.matches = wanted !== '' && named && node.label.toLowerCase().includes(wanted);
      node.counted = node.parent !== null && (node.parent.counted || node.parent.matches);
      if (node.matches && !node.counted) weight += node.weight;
    }
    this.canvas.classList.toggle('searching', wanted !== '');
    this.matched.textContent = wanted === '' || this.graph.total === 0 ? '' :
        `Matched ${this.folded ? 'at least ' : ''}${this.format(weight)}, ` +
        formatShare(weight, this.graph.total);
  }

  draw() {
    this.match();
    const focus = this.focus;
    const boxes = document.createDocumentFragment();
    let rows = 0;
    for (const node of this.nodes) {
      const left = Math.max(node.start, focus.start);
      const right = Math.min(node.start + node.weight, focus.start + focus.weight);
      const width = (right - left) / focus.weight;
      if (!(width >= FlameGraph.narrowest)) continue;
      boxes.append(this.box(node, (left - focus.start) / focus.weight, width));
      rows = Math.max(rows, node.depth + 1);
    }
    this.canvas.replaceChildren(boxes);
    this.canvas.style.height = `${rows * FlameGraph.rowHeight}px`;
  }

  box(node, left, width) {
    const label = node.parent === null ? `all: ${this.format(node.weight)}` : node.label;
    const box = element('div', {class: `${node.kind} ${tintOf(node.label)}`}, width > 0.02 ? label : '');
    box.classList.toggle('match', node.matches);
    box.classList.toggle('above', node.depth < this.focus.depth);
    box.style.left = `${100 * left}%`;
    box.style.width = `${100 * width}%`;
    box.style.top = `${node.depth * FlameGraph.rowHeight}px`;
    this.nodeOf.set(box, node);
    return box;
  }
}
